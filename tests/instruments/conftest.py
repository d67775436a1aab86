import pytest

from tests.instruments.helpers import copy_instruments


@pytest.fixture(autouse=True)
def instrument_files(own_folder):
    copy_instruments()
