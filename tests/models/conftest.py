import pytest

from tests.support.instruments import copy_instruments


@pytest.fixture(autouse=True)
def instrument_files(own_folder):
    copy_instruments()
