"""Work spread over processes: a real dask scheduler on loopback, and one process per device."""

import gc
import os
import socket
import sys

import cloudpickle
import numpy as np
import psutil
import pytest
import torch
from distributed import Client, LocalCluster, Security
from scenes import make_study, write_tiff

import napari_hcft
from napari_hcft import HcftError
from napari_hcft.progress import Stage
from napari_hcft.store.bags import read_features

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture(scope="module")
def cluster():
    """Its workers use as many threads as this process, since sums depend on that."""
    with LocalCluster(n_workers=2, **LOOPBACK) as made, Client(made, set_as_default=False) as client:
        count = torch.get_num_threads()
        client.register_worker_callbacks(lambda: torch.set_num_threads(count))
        yield client


def watch_workers(trap):
    """Runs on each worker. It counts loads of weights, and the first to encode tumor_1 dies in the middle."""
    from napari_hcft.models.encoder import Encoder
    from napari_hcft.workflow.features.feeding import Feeder

    load, blocks = Encoder.load, Feeder._features

    def noted_load(*arguments):
        (trap / f"load {os.getpid()} {len(list(trap.iterdir()))}").touch()
        return load(*arguments)

    def fatal_blocks(feeder, tiled, *arguments):
        (trap / f"slide {tiled.id} {os.getpid()} {len(list(trap.iterdir()))}").touch()
        yield from blocks(feeder, tiled, *arguments)
        if tiled.id == "tumor_1" and not (trap / "sprung").exists():
            (trap / "sprung").touch()
            os._exit(9)

    Encoder.load, Feeder._features = noted_load, fatal_blocks


def test_a_study_on_a_cluster_equals_a_local_one(cluster, finished, cohort, weights, tmp_path):
    study = make_study(tmp_path / "study", cohort, weights)
    study.run(1, scheduler=cluster.scheduler.address)
    assert study.round(1).model.read_bytes() == finished.round(1).model.read_bytes()
    assert study.evaluate(all_rounds=True, scheduler=cluster.scheduler.address) == finished.evaluate(
        all_rounds=True
    )


def test_folds_on_a_cluster_equal_local_ones(cluster, study, tmp_path):
    question = {"folds": 2, "methods": ["frozen", "hcft"], "rounds": 1}
    spread = study.compare(scheduler=cluster.scheduler.address, **question)
    study.state.folder.runs.rename(tmp_path / "earlier")
    assert spread.runs.equals(study.compare(**question).runs)


def test_a_slide_that_fails_on_a_worker_is_named(cluster, own_cohort, weights, tmp_path):
    study = make_study(tmp_path / "study", own_cohort, weights)
    write_tiff(own_cohort / "slides" / "tumor_5.tif", np.full((128, 128, 3), 244, np.uint8))
    with pytest.raises(HcftError, match=r"(?s)1 of 16 slides failed.*tumor_5\.tif: .*no tissue"):
        study.run(0, scheduler=cluster.scheduler.address)
    assert len(study.status().rounds) == 1


def test_a_worker_killed_in_a_slide_costs_only_that_slide(cluster, finished, cohort, weights, tmp_path):
    (trap := tmp_path / "trap").mkdir()
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import this file.
    cluster.register_worker_callbacks(lambda: watch_workers(trap))
    study = make_study(tmp_path / "study", cohort, weights)
    study.run(0, scheduler=cluster.scheduler.address)
    assert study.round(0).model.read_bytes() == finished.round(0).model.read_bytes()
    encoded = [path.name.split()[1] for path in trap.glob("slide *")]
    assert sorted(encoded) == sorted([*study.slides, "tumor_1"])
    loaders = [path.name.split()[1] for path in trap.glob("load *")]
    assert len(loaders) == len(set(loaders))


def test_a_cluster_with_tls_takes_only_those_with_its_key(study, tmp_path):
    import dask

    security = Security.temporary()
    for name, content in (("ca", security.tls_ca_file), ("key", security.tls_client_key)):
        (tmp_path / name).write_text(content)
    files = {
        "ca-file": str(tmp_path / "ca"),
        "client.cert": str(tmp_path / "ca"),
        "client.key": str(tmp_path / "key"),
    }
    with LocalCluster(n_workers=1, security=security, protocol="tls", **LOOPBACK) as made:
        with pytest.raises(HcftError, match="no dask scheduler could be reached"):
            study.run(quick=True, scheduler=made.scheduler_address)
        gc.collect()  # If the refused client is collected while the next one starts, that may stall.
        with dask.config.set({f"distributed.comm.tls.{name}": path for name, path in files.items()}):
            assert len(study.run(quick=True, scheduler=made.scheduler_address).rounds) == 3


def test_a_scheduler_that_is_not_there_is_named(study, monkeypatch):
    monkeypatch.setattr("napari_hcft.execution.machines._CONNECT_SECONDS", 0.5)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(HcftError, match=f"{address}: no dask scheduler"):
            study.run(2, scheduler=address)


def test_several_devices_give_the_same_features_and_open_no_port(cohort, weights, tmp_path):
    me, listening, workers = psutil.Process(), [], set()
    known = {me, *me.children(recursive=True)}
    options = {"mpp": 1, "patch_size": 32, "encoder": "resnet18", "weights": weights}

    def look(progress):
        if progress.stage == Stage.ENCODE and progress.finished:
            workers.update(set(me.children(recursive=True)) - known)
            listening.extend(c for process in workers for c in process.net_connections("inet"))

    spread = napari_hcft.extract(
        cohort / "slides", tmp_path / "a", device="cpu,cpu", progress=look, **options
    )
    alone = napari_hcft.extract(cohort / "slides", tmp_path / "b", device="cpu", **options)
    assert len(workers) >= 2
    assert not listening
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == [path.name for path in alone]
    for one, other in zip(spread, alone, strict=True):
        assert read_features(one) == pytest.approx(read_features(other), rel=0.02, abs=0.02)
