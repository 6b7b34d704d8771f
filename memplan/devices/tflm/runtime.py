"""TFLite Micro as a `Runtime`."""

from memplan.devices.runtime import Measurement, Runtime
from memplan.pool.layout import TensorLayout


class TfliteMicro(Runtime):
    title = "TFLite Micro"
    planner = "tflm"

    def measure(self, layout: TensorLayout | None) -> Measurement:
        from memplan.devices.tflm.interpreter import try_model
        from memplan.formats.tflite.schema import Model
        from memplan.formats.tflite.writer import embed, model_source, offsets_of

        source = model_source(self.spec, "--measure")
        model, data = Model(source), source.data
        if layout:
            data = embed(model, layout.spec, offsets_of(layout))
        elif model.plan_fault:
            data = embed(model, self.spec, {})
        return try_model(data, self.spec).measurement
