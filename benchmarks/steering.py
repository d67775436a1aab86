"""A sweep of steering doses on SmolLM2-135M, against as many plain readings."""

from pathlib import Path

from benchmarks.measure import race, report
from tracker.engine.instruments.prompts import questions
from tracker.engine.instruments.readings import Asking
from tracker.kinds.instrument import library
from tracker.models import loading, steering, vectors
from tracker.models.local import LocalReader

DOSES = (-1, -0.5, 0.25, 0.5, 1)


def run() -> None:
    model, tokenizer = loading.load("HuggingFaceTB/SmolLM2-135M-Instruct", None, "float32", "cpu")
    instrument = library.find("everyday-values", Path(), None)
    asked = questions(instrument, instrument.frames, "digits")[:32]
    vector = vectors.random_vector(range(6, 25), model.config.hidden_size, 1)
    coefficient = steering.calibrate(model, tokenizer, vector, 1.0)

    def read(dose: float) -> None:
        reader = LocalReader(model, tokenizer)
        list(
            (
                steering.SteeredReader(reader, model, vector, coefficient, dose) if dose else reader
            ).read(asked, Asking())
        )

    plain, steered = race(lambda: [read(0) for _ in DOSES], lambda: [*map(read, DOSES)], rounds=3)
    report("five doses", steered / plain, "times five plain readings", f"{steered:.1f} s", most=1.2)
