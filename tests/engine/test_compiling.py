"""Compiling side by side."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from types import SimpleNamespace

import pytest

triton = pytest.importorskip("triton")


def test_launchers_are_built_side_by_side_and_no_kernel_gets_anothers(monkeypatch):
    from nmt.engine.kernels.fused.compiling import load

    module, built, building_at_once = SimpleNamespace(), set(), []

    def launcher(source, metadata):
        """As in Triton 3.6, where each import overwrites the one module."""
        module.launch = source
        if source not in built:
            building_at_once.append(source)
            time.sleep(0.2)
            built.add(source)
            module.most = max(getattr(module, "most", 0), len(building_at_once))
            building_at_once.remove(source)
        return module.launch

    class Kernel(SimpleNamespace):
        run = cached_property(lambda self: launcher(self.src, self.metadata))

    monkeypatch.setattr(triton.runtime, "driver", SimpleNamespace(active=SimpleNamespace(launcher_cls=launcher)))
    kernels = [Kernel(src=name, metadata=None) for name in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        load(kernels, pool)
    assert [vars(kernel)["run"] for kernel in kernels] == list("abcd")
    assert module.most > 1
