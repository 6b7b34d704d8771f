"""Record what a release prints, for test_outputs.py to hold later versions to.

With the release installed and MEMPLAN_TEST_DATA set:

    python tests/released/record.py > tests/released/outputs.json

Only exit codes and digests are kept. A JSON report is reduced to its figures first, since a later
version may add keys and reword messages.
"""

import hashlib
import json
import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from click.testing import CliRunner

from memplan.cli.main import cli

EXAMPLES = Path(__file__).parents[2] / "examples"
SPECS = "concat dma first mlp-training resnet18 transformer two-memories unsafe"
WITH_OPERATORS = "concat dma resnet18 transformer two-memories"
TRACES = "A.1048576 E.1048576 K.1048576 G_1 resnet50 S_1"
MODELS = """
    ad01_int8 audio_preprocessor_int8 keyword_scrambled kws_ref_model micro_speech_quantized
    person_detect person_detect_vela pretrainedResnet_quant str_ww_ref_model trained_lstm_int8
    vww_96_int8
"""
FIGURES = """
    name planner window symbols peak_bytes live_bytes lower_bound_bytes total_bytes unmanaged_bytes
    optimal valid verdict pools capacity_bytes peak_step lifespans lifespan tensors pool offset size
    extent first last shares strides reorder alias before_bytes saving_bytes order inputs results
    status gap_bytes winner passed targets budget_bytes headroom_bytes arena_bytes value proved
    next_peak_bytes change_bytes changes kinds effect_bytes simulation clean writes checks
"""


def sessions():
    """By input, commands to run one after another in one folder."""
    files = [f"{name}.yaml" for name in SPECS.split()]
    files += [f"allocation/{name}.csv" for name in TRACES.split()]
    files += ["dense.tflite", *(f"models/{name}.tflite" for name in MODELS.split())]
    for file in files:
        effort = " --effort 0.05" if file.endswith(".csv") else ""
        arena = " --reserve 64KiB" if file.endswith(".tflite") else ""
        pool = "sram=" if file == "two-memories.yaml" else ""
        lines = [
            f"analyze {file} --format json{effort}",
            f"analyze {file} --format json --planner tflm --window 1:3",
            f"analyze {file} --format csv --planner skyline",
            f"analyze {file} --planner skyline -o plan.json",
            f"verify {file} --layout plan.json --format json",
            f"diff plan.json {file} --planner basic --format json",
            f"compare {file} --planner xla --planner litert --planner skyline --format json",
            f"check {file} --budget {pool}128KiB --planner skyline --format json{arena}",
            *(f"export {file} --to {kind} --offsets{effort}" for kind in ("yaml", "csv")),
            f"export {file} --to c-header{effort}",
        ]
        if not file.endswith(".csv"):
            lines.append(f"simulate {file} --format json")
        if file.endswith(".tflite") or Path(file).stem in WITH_OPERATORS.split():
            lines.append(f"analyze {file} --alias --reorder --format json")
        if file in ("mlp-training.yaml", "resnet18.yaml", "transformer.yaml"):
            lines.append(f"fit {file} --budget 32MiB --format json")
        yield file, lines


def figures(value):
    if isinstance(value, dict):
        kept = FIGURES.split()
        return {key: figures(inner) for key, inner in value.items() if key in kept}
    return [figures(inner) for inner in value] if isinstance(value, list) else value


def digest(line, output):
    if output and "--format json" in line:
        output = json.dumps(figures(json.loads(output)), sort_keys=True)
    return hashlib.sha256(output.encode()).hexdigest()[:12]


def outcomes(file, lines, folder, summarize=digest):
    """Each command's exit code and the digest of its standard output."""
    home = Path(os.environ["MEMPLAN_TEST_DATA"]) if "/" in file else EXAMPLES
    (folder / file).parent.mkdir(exist_ok=True)
    shutil.copy(home / file, folder / file)
    with chdir(folder):
        results = {line: CliRunner().invoke(cli, line, catch_exceptions=False) for line in lines}
    return {line: f"{r.exit_code} {summarize(line, r.stdout)}" for line, r in results.items()}


if __name__ == "__main__":
    recorded = {}
    for file, lines in sessions():
        with TemporaryDirectory() as scratch:
            recorded[file] = outcomes(file, lines, Path(scratch))
    json.dump(recorded, sys.stdout, indent=1)
    print()
