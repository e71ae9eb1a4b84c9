"""A card that this torch cannot use is explained, and never replaced by the CPU in a measurement."""

from pathlib import Path

import pynvml
import pytest
import torch

from nmt import Translator
from nmt.errors import UserError
from nmt.measure.device import select_device

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(monkeypatch):
    def pretend(cuda="13.0", driver=13000, capability=None):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        nvml = {"nvmlInit": None, "nvmlDeviceGetHandleByIndex": 0, "nvmlDeviceGetName": "Tesla"}
        for name, answer in (nvml | {"nvmlSystemGetCudaDriverVersion": driver}).items():
            monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
        answers = {"is_available": bool(capability), "device_count": 1, "set_device": None, "get_arch_list": CUDA_13}
        for name, answer in (answers | {"get_device_capability": capability, "get_device_name": "Tesla"}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return pretend


@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"cuda": None}, "built without CUDA. Run pip install"),
        ({"driver": 12020}, "driver is for CUDA 12 and this PyTorch needs CUDA 13.0.*cu126"),
        ({}, "cannot open it"),
        ({"capability": (7, 0)}, r"no kernels for the Tesla \(compute capability 7.0\).*cu126"),
        ({"capability": (6, 0)}, "no kernels"),
    ],
)
def test_the_cause_and_the_remedy_are_named(machine, device, facts, message):
    machine(**facts)
    with pytest.raises(UserError, match=message):
        select_device(device)
    assert select_device("cpu").type == "cpu"


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 1), (13, 0)])
def test_later_cards_run_earlier_kernels(machine, capability):
    machine(capability=capability)
    assert select_device(None).type == "cuda"


def test_a_hidden_card_means_the_cpu_and_translating_only_notes_an_unusable_one(machine, monkeypatch, caplog):
    machine(cuda=None)
    assert Translator.load(Path(__file__).parents[1] / "oracle" / "marian").model.device.type == "cpu"
    assert "built without CUDA" in caplog.text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert select_device(None).type == "cpu"
