"""Triton's interpreter, without two things that take half its time and change no result."""

from dataclasses import replace

from triton.runtime import interpreter


def speed_up():
    launch, patch, patched = interpreter.GridExecutor.__call__, interpreter._patch_lang, set()

    def launch_afresh(*arguments, **options):
        patched.clear()
        return launch(*arguments, **options)

    def patch_once_a_launch(function):
        """Triton patches its whole language again at every call of a helper."""
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch(function)
        return None

    interpreter.GridExecutor.__call__, interpreter._patch_lang = launch_afresh, patch_once_a_launch
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)  # it computes asserts that are never made
