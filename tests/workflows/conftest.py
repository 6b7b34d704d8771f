import pytest


@pytest.fixture
def network():
    """An empty int8 network, and the function that turns one into a file's bytes."""
    pytest.importorskip("flatbuffers", reason="needs the extra 'tflite'")
    from tests.targets.tflm.arena_models import build
    from tests.targets.tflm.rewrites.networks import Network

    return Network(0), build


@pytest.fixture
def without_interpreter(monkeypatch):
    """Other tests try the results in it."""
    monkeypatch.setattr("memplan.targets.tflm.host.interpreter.is_installed", lambda: False)


@pytest.fixture
def kws(network, write, without_interpreter):
    """A keyword spotter, in which only `trail` and `pointwise` together save anything."""
    net, build = network
    x = net.conv(net.image(49, 10, 1), 64, stride=2)
    for _ in range(2):
        x = net.conv(net.depthwise(x), 64, size=1)
    net.classify(x)
    return write(build(net), "kws.tflite")


@pytest.fixture
def widening(network, write, without_interpreter):
    """A network whose tensors the runtime's own planner places badly."""
    net, build = network
    x = net.conv(net.image(96, 96, 3), 8, stride=2)
    x = net.conv(net.depthwise(x), 16, size=1)
    net.classify(net.conv(net.depthwise(x, stride=2), 32, size=1))
    return write(build(net), "widening.tflite")


@pytest.fixture
def spec(write):
    """Saves tensors given as name=(size, first, last), one a line from line 2."""

    def save(file="spec.yaml", top="", **tensors):
        rows = (
            f"  - {{name: {name}, size: {size}, exec_order: [{first}, {last}]}}\n"
            for name, (size, first, last) in tensors.items()
        )
        return write("tensors:\n" + "".join(rows) + top, file)

    return save


@pytest.fixture
def data(report):
    return report


@pytest.fixture
def refused(run):
    """The message of a command that must end with 2 and print no report."""

    def invoke(*arguments, stdin=None):
        result = run(*arguments, stdin=stdin)
        assert (result.exit_code, result.stdout) == (2, ""), result.output
        return result.stderr

    return invoke
