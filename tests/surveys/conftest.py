import pytest
from distributed import Client

import invwidgets as iw
from tests.surveys.helpers import SWEEP


@pytest.fixture(scope="module")
def client():
    """One Dask worker inside this process."""
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with Client(processes=False, set_as_default=False, **options) as dask:
        yield dask


@pytest.fixture
def surveyed(client):
    """`iw.survey` on that worker, with few images, steps and values of λ."""

    def survey(models, data=None, sweep=SWEEP, **options):
        defaults = {"samples": 60, "lambdas": 3, "progress": False, "client": client}
        return iw.survey(models, data, sweep, **defaults | options)

    return survey
