"""Print each pair's negative log-likelihood, one a line.

python -m nmt.score checkpoint=RUN source=a.en target=a.de
"""

from nmt.cli import command
from nmt.inference.config import ScoreConfig


def score(config: ScoreConfig) -> None:
    sources, targets = config.read()

    from nmt.inference.translator import Translator

    translator = Translator.load(str(config.checkpoint), config.device, config.precision, config.model._target_)
    for cost in translator.score(sources, targets):
        print(f"{cost:.7f}")


if __name__ == "__main__":
    command("score", ScoreConfig, score)
