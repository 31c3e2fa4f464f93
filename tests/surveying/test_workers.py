"""Crashes, hangs and interruptions, with jobs that do nothing else and so need no torch."""

import importlib
import os
import signal
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

import iron_analyze
from iron_analyze.surveying.entry import Entry
from iron_analyze.surveying.job import Job
from iron_analyze.surveying.pool import Pool

TYPES = ["llama", "mistral", "gpt2", "bert"]


@pytest.fixture
def jobs(monkeypatch):
    """`actions` replace the check of a model; `started` lists the models given to a worker."""
    jobs = SimpleNamespace(actions={}, started=[])

    def make(*arguments):
        job = Job(*arguments)
        name = job.source.name
        jobs.started.append(name)
        succeed = partial(Entry, name, name, "trace", "supported")
        return SimpleNamespace(run=jobs.actions.get(name, succeed), failed=job.failed)

    monkeypatch.setattr(importlib.import_module("iron_analyze.surveying.survey"), "Job", make)
    return jobs


def errors(survey):
    return {model.name: model.error for model in survey.models if model.error}


@pytest.mark.parametrize(
    ("crash", "status"), [(partial(os._exit, 3), 3), (partial(signal.raise_signal, 9), -9)]
)
def test_a_crash_costs_one_model_and_is_tried_again_next_time(jobs, crash, status):
    jobs.actions["mistral"] = crash
    survey = iron_analyze.survey(TYPES, jobs=1)
    assert errors(survey) == {"mistral": f"its process ended with status {status}"}
    assert [model.verdict for model in survey.models].count("supported") == 3
    jobs.actions.clear()
    assert errors(iron_analyze.survey(TYPES, jobs=1)) == {}
    assert jobs.started == [*TYPES, "mistral"]


def test_a_hang_costs_one_model(jobs):
    jobs.actions["mistral"] = partial(time.sleep, 600)
    assert errors(iron_analyze.survey(TYPES, jobs=1, timeout=6)) == {
        "mistral": "no result after 6 s"
    }


def test_an_interrupted_survey_resumes_where_it_stopped(jobs):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    jobs.actions["gpt2"] = partial(time.sleep, 600)
    with pytest.raises(KeyboardInterrupt):
        iron_analyze.survey(TYPES, jobs=1, progress=interrupt)
    jobs.actions.clear()
    jobs.started.clear()
    survey = iron_analyze.survey(TYPES, jobs=1)
    assert set(jobs.started) == {"gpt2", "bert"}
    assert [model.name for model in survey.models] == TYPES and not errors(survey)


def test_other_kernels_or_sizes_are_not_answered_from_the_cache(jobs):
    for options in {}, {}, {"registries": "iron-2026.03"}, {"device": "npu1"}, {"seq_len": 8}:
        iron_analyze.survey(["llama"], **options)
    assert len(jobs.started) == 4


def test_a_worker_is_reused_unless_retired_and_ends_with_the_pool():
    pool, job = Pool(timeout=60), SimpleNamespace(run=os.getpid)
    first, second, third = pool.run(job), pool.run(job, retire=True), pool.run(job)
    pool.close()
    assert first == second != third
    with pytest.raises(ProcessLookupError):
        os.kill(third, 0)


def test_what_a_model_prints_does_not_spoil_the_answer():
    pool = Pool(timeout=60)
    assert pool.run(SimpleNamespace(run=partial(os.write, 1, b"noise"))) == 5
    pool.close()


def test_a_fault_in_one_check_is_that_models_cause(monkeypatch):
    module = importlib.import_module("iron_analyze.surveying.job")
    monkeypatch.setattr(module, "scan", lambda *arguments: 1 / 0)
    source = SimpleNamespace(name="llama", config={"model_type": "llama"})
    entry = Job(source, None, (), "npu2", use_cache=False).run()
    assert "ZeroDivisionError" in entry.error
    assert replace(entry, error=None) == Entry("llama", "llama")
