import pytest

from tests.support.instruments import believer, copy_instruments, record, recorded
from tests.support.user import PLATEAU, write


@pytest.fixture
def landscapes(user):
    """Plateaus, whose answers have closed forms. The second's compromise is nearly as good."""
    sound = PLATEAU | {"delta2": 3}
    user.launch({"name": "sound", "q": [0.02, 0.05, 0.3, 0.5], "steps": 30, "landscape": sound})
    user.launch(
        {"name": "compromise", "q": 0.5, "steps": 30, "landscape": sound | {"delta_outside": 0.3}}
    )
    voided = user.launch(
        {"name": "sound", "q": 0.6, "steps": 30, "landscape": sound | {"delta_outside": 0.2}}
    )
    user.api.void(voided.run_ids)
    return user


@pytest.fixture
def models(user):
    """Keyed, a has planning (4.5, 4, 3.5) and novelty (2.5, 2, 1.5); b has 1 less in planning."""
    copy_instruments()
    norms = (
        "A,planning,2\nB,planning,3.5\nC,planning,3.9\nA,novelty,1.5\nB,novelty,2.1\nC,novelty,3\n"
    )
    write("norms.csv", f"country,dimension,mean\n{norms}")
    with open("habits.toml", "a") as file:
        file.write('human_norms = "norms.csv"')
    answers = {
        "lab/a": believer([4.5, 2, 3.5, 2.5, 4, 1.5]),
        "lab/b": believer([3.5, 3, 2.5, 4, 4, 1.2]),
        "stuck": lambda *_: [0.96, 0.01, 0.01, 0.01, 0.01],
    }
    for model, probabilities in answers.items():
        user.launch(recorded(path=record(f"{model}.jsonl", probabilities), model=model))
    return user
