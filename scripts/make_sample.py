"""Generate data/sample: English-German pairs from a seeded grammar.

The German has gender, number and case agreement, verb-second main clauses, and verb-final infinitives and
subordinate clauses. Each English sentence has exactly one translation.

Usage: python scripts/make_sample.py [FOLDER]
"""

import random
import sys
from dataclasses import dataclass
from pathlib import Path

SIZES = {"test": 200, "valid": 200, "train": 6000}


def table(text: str) -> list[list[str]]:
    return [row.split() for row in text.split(",")]


# English singular and plural, German gender, singular and plural
BEINGS = table(
    "dog dogs m Hund Hunde, teacher teachers m Lehrer Lehrer, bird birds m Vogel Vögel, man men m Mann Männer,"
    "cat cats f Katze Katzen, woman women f Frau Frauen, goat goats f Ziege Ziegen, mouse mice f Maus Mäuse,"
    "child children n Kind Kinder, horse horses n Pferd Pferde, girl girls n Mädchen Mädchen"
)
THINGS = table(
    "apple apples m Apfel Äpfel, ball balls m Ball Bälle, key keys m Schlüssel Schlüssel,"
    "flower flowers f Blume Blumen, bag bags f Tasche Taschen, book books n Buch Bücher, picture pictures n Bild Bilder"
)
ADJECTIVES = table("small klein, big groß, old alt, beautiful schön, white weiß, black schwarz")
# English plural and singular, German plural (which is the infinitive) and singular, the case of the object
VERBS = table(
    "see sees sehen sieht accusative, find finds finden findet accusative, carry carries tragen trägt accusative,"
    "paint paints malen malt accusative, need needs brauchen braucht accusative,"
    "help helps helfen hilft dative, follow follows folgen folgt dative, thank thanks danken dankt dative,"
    "sleep sleeps schlafen schläft none, laugh laughs lachen lacht none, wait waits warten wartet none"
)
MODALS = table("can können kann, must müssen muss")
ADVERBS = table("today heute, now jetzt, sometimes manchmal")
REPORTS = [("we know that", "wir wissen, dass"), ("I think that", "ich glaube, dass")]

# By case, then masculine, feminine, neuter, plural
DEFINITE = {"nominative": "der die das die", "accusative": "den die das die", "dative": "dem der dem den"}
POSSESSIVE = {
    "nominative": "mein meine mein meine",
    "accusative": "meinen meine mein meine",
    "dative": "meinem meiner meinem meinen",
}
WEAK_ENDINGS = {"nominative": "e e e en", "accusative": "en e e en", "dative": "en en en en"}
MIXED_ENDINGS = {"nominative": "er e es en", "accusative": "en e es en", "dative": "en en en en"}
DETERMINERS = [("the", DEFINITE, WEAK_ENDINGS), ("my", POSSESSIVE, MIXED_ENDINGS)]


@dataclass
class Phrase:
    english: str = ""
    german: str = ""
    plural: bool = False


def noun_phrase(chance: random.Random, nouns: list[list[str]], case: str) -> Phrase:
    english, english_plural, gender, german, german_plural = chance.choice(nouns)
    if plural := chance.random() < 0.35:
        english, german = english_plural, german_plural
        if case == "dative" and not german.endswith("n"):
            german += "n"
    column = 3 if plural else "mfn".index(gender)
    determiner, forms, endings = chance.choice(DETERMINERS)
    if chance.random() < 0.4:
        adjective, stem = chance.choice(ADJECTIVES)
        english, german = f"{adjective} {english}", f"{stem}{endings[case].split()[column]} {german}"
    return Phrase(f"{determiner} {english}", f"{forms[case].split()[column]} {german}", plural)


def sentence_pair(chance: random.Random) -> tuple[str, str]:
    subject = noun_phrase(chance, BEINGS, "nominative")
    english_plural, english_singular, german_plural, german_singular, case = chance.choice(VERBS)
    nouns = BEINGS + THINGS if case == "accusative" else BEINGS
    object_ = Phrase() if case == "none" else noun_phrase(chance, nouns, case)
    if chance.random() < 0.3:
        modal, modal_plural, modal_singular = chance.choice(MODALS)
        verb, infinitive = f"{modal} {english_plural}", german_plural
        finite = modal_plural if subject.plural else modal_singular
    else:
        verb, finite = (english_plural, german_plural) if subject.plural else (english_singular, german_singular)
        infinitive = ""
    order = chance.choice(["subject first", "adverb first", "subordinate"])
    if order == "subject first":
        opening, german = "", [subject.german, finite, object_.german, infinitive]
    elif order == "adverb first":
        opening, adverb = chance.choice(ADVERBS)
        german = [adverb, finite, subject.german, object_.german, infinitive]
    else:
        opening, report = chance.choice(REPORTS)
        german = [report, subject.german, object_.german, infinitive, finite]
    return written([opening, subject.english, verb, object_.english]), written(german)


def written(parts: list[str]) -> str:
    text = " ".join(filter(None, parts))
    return f"{text[0].upper()}{text[1:]}."


def main(folder: Path) -> None:
    chance, pairs = random.Random(0), {}
    while len(pairs) < sum(SIZES.values()):  # all distinct, so no held-out sentence is trained on
        english, german = sentence_pair(chance)
        pairs[english] = german
    remaining = list(pairs.items())
    chance.shuffle(remaining)  # the few short sentences are all drawn early
    folder.mkdir(parents=True, exist_ok=True)
    for split, size in SIZES.items():
        chosen, remaining = remaining[:size], remaining[size:]
        for language, lines in zip(("en", "de"), zip(*chosen, strict=True), strict=True):
            (folder / f"{split}.{language}").write_bytes("".join(f"{line}\n" for line in lines).encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[1] / "data" / "sample")
