"""Advice on attention and caches, for ONNX models."""

import pytest

import memplan

onnx = pytest.importorskip("onnx", reason="needs the extra 'onnx'")

ATTENTION = """
    scores = MatMul(q, past_k)
    scaled = Add(scores, scores)
    weights = Softmax(scaled)
    y = MatMul(weights, past_v)
"""


@pytest.fixture
def found(write):
    def diagnostics(body, tokens, **options):
        model = onnx.parser.parse_model(
            f"""<ir_version: 8, opset_import: ["": 17]>
            g (float[1,{tokens},4] q, float[1,4,{tokens}] past_k, float[1,{tokens},4] past_v)
            => (float[1,{tokens},?] y) {{ {body} }}"""
        )
        analysis = memplan.analyze(
            memplan.load(write(model.SerializeToString(), "m.onnx"), **options)
        )
        return analysis, {each.code: each for each in analysis.diagnostics}

    return diagnostics


def test_scores_at_the_peak_are_pointed_out(found):
    advice = found(ATTENTION, 64)[1]["unfused-attention"]
    assert set(advice.tensors) <= {"scores", "scaled", "weights"}
    assert "(3,072 B) would be live" in advice.message and "opset 23" in advice.message


def test_a_softmax_that_feeds_no_product_is_no_attention(found):
    body = "scores = MatMul(q, past_k) y = Softmax(scores)"
    assert "unfused-attention" not in found(body, 64)[1]


def test_the_figure_for_a_kept_cache_is_that_of_keep(found):
    analysis, codes = found(ATTENTION, 64)
    kept, later = found(ATTENTION, 64, keep=["past_*"])
    assert kept.live_bytes > analysis.live_bytes and "kv-cache" not in later
    assert f"({kept.live_bytes:,} B) is live" in codes["kv-cache"].message
