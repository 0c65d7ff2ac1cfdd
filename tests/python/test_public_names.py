"""What has no leading underscore is supported for good, so adding to it must be a decision."""

import dataclasses
import importlib
import pkgutil
import re
from functools import partial
from pathlib import Path

import pytest

import opsmith as om

DOCS = Path(__file__).parents[2] / "docs"

#: The page that describes each module or class, and its public names.
MODULES = {
    "opsmith": (
        "api",
        """axis compute custom_vjp grad kernel load load_composite max min ops prod profile script
        spec stop_gradient sum torch tune value_and_grad verify vjp where""",
    ),
    "opsmith.ops": (
        "ops",
        """attention avg_pool batch_norm conv1d conv2d conv3d conv_transpose1d conv_transpose2d
        conv_transpose3d cross_entropy erf gather_nd gelu layer_norm log_softmax matrix_diag
        max_pool one_hot resize rms_norm scatter_nd segment_sum silu softmax square_difference
        xdivy_grad zeros_like""",
    ),
    "opsmith.torch": ("api", "Report backend"),
}
CLASSES = {
    "_calls.kernel.Kernel": ("api", "build cache_info"),
    "_calls.kernel.BoundKernel": ("api", "build cache_info"),
    "_calls.cache.CacheInfo": ("api", "compiles currsize hits maxsize"),
    "_calls.spec.Spec": ("api", "dtype shape"),
    "_calls.built.BuiltKernel": ("api shipping", "cache_info explain export save source"),
    "_calls.explanation.Explanation": ("inspecting", ""),
    "_calls.profile.Profile": ("inspecting", "kernel launches seconds"),
    "_calls.profile.LaunchProfile": (
        "inspecting",
        "limit origin read_bytes seconds share written_bytes",
    ),
    "_composite.kernel.CompositeKernel": ("composite", "build inputs outputs"),
    "_shipping.loaded.LoadedKernel": ("shipping", ""),
    "_tuning.tuner.TuningReport": (
        "tuning",
        """default_seconds failed improved interrupted kernel machine others record speedup threads
        faults tried tuned_seconds""",
    ),
    "torch.Report": ("pytorch", "compiled explain fallbacks graphs kernels packed_bytes share"),
}


def public(names):
    return {name for name in names if not name.startswith("_")}


def undocumented(pages, names):
    text = "".join((DOCS / f"{page}.md").read_text() for page in pages.split())
    code = " ".join(re.findall(r"```.*?```|`[^`]*`", text, re.S))
    return set(names.split()) - set(re.findall(r"\w+", code))


@pytest.mark.parametrize("name", MODULES)
def test_a_module_has_only_its_documented_names(name):
    pages, names = MODULES[name]
    module = importlib.import_module(name)
    files = [each.name for each in pkgutil.iter_modules(module.__path__)]
    assert public([*dir(module), *files]) == set(names.split())
    assert set(module.__all__) == set(names.split()) - {"torch"}  # PyTorch is optional.
    assert not undocumented(pages, names)


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_adds_only_its_documented_members(name):
    pages, names = CLASSES[name]
    cls = pkgutil.resolve_name(f"opsmith.{name}")
    bases = [each for each in cls.__mro__[1:] if each.__name__ == "BuiltKernel"]
    bases += [each for each in (str, tuple, partial) if issubclass(cls, each)]
    fields = (
        [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    assert public([*dir(cls), *fields]).difference(*map(dir, bases)) == set(names.split())
    assert not undocumented(pages, names)


def test_kernels_keep_no_public_attributes_of_their_own(tmp_path):
    kernel = om.kernel(lambda x: x + 1)
    built = kernel.build(om.spec(2, "float32"))
    built.save(tmp_path / "kernel.opk")
    graph = om.load_composite(DOCS.parent / "examples/cpp/mul_add.info")
    for each in (kernel, om.grad(kernel), built, om.load(tmp_path / "kernel.opk"), graph):
        assert not public(vars(each))
