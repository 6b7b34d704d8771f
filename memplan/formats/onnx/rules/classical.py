"""The `ai.onnx.ml` operators that the `onnx` package has no shape inference for."""

from memplan.formats.onnx.rules.call import Call, Rule, rules
from memplan.formats.onnx.values import FLOAT, Value


def _scores(call: Call, columns: int) -> Value:
    dims = call.dims()
    return Value(FLOAT, (dims[0] if len(dims) > 1 else 1, columns))


RULES: dict[str, Rule] = {
    **rules(lambda call: call.arg().like(FLOAT), "ai.onnx.ml.Normalizer ai.onnx.ml.Scaler"),
    "ai.onnx.ml.Imputer": lambda call: call.arg().like(),
    "ai.onnx.ml.LinearRegressor": lambda call: _scores(call, call.attribute("targets", 1)),
    "ai.onnx.ml.SVMRegressor": lambda call: _scores(call, 1),
    "ai.onnx.ml.TreeEnsembleRegressor": lambda call: _scores(call, call.attribute("n_targets")),
}
