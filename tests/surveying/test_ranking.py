from iron_analyze.surveying.entry import Entry
from iron_analyze.surveying.ranking import rank

DECODER = ["attention", "attention causal", "embedding", "linear", "rms_norm", "rope"]


def entry(name, *missing, **fields):
    defaults = {"scan": "trace", "traits": [*DECODER, *missing], "generates": True}
    verdict = "gaps" if missing else "supported"
    gaps = {kind: [kind] for kind in missing}
    return Entry(name, name, verdict=verdict, missing=gaps, **defaults | fields)


def ranked(*entries):
    return rank(entries, "npu2", "5")


def similar(*entries):
    return ranked(*entries).models[0].similar


def test_a_kernel_unlocks_only_the_known_models_that_need_nothing_else():
    survey = ranked(
        entry("alone", "fft"),
        entry("both", "fft", "select"),
        entry("partly unknown", "fft", unknown_calls=1),
        entry("read from source", "fft", scan="source"),
    )
    assert [(g.kind, g.blocks, g.unlocks) for g in survey.gaps] == [("fft", 4, 1), ("select", 1, 0)]
    assert [(s.kinds, s.unlocks) for s in survey.sets] == [(("fft", "select"), 2)]


def test_the_most_similar_model_is_built_most_alike():
    moe = entry("moe", "moe_experts", layers=["q_proj", "q_norm"])
    plain, normed = entry("plain", layers=["q_proj"]), entry("normed", layers=moe.layers)
    assert similar(moe, plain, normed) == similar(moe, normed, plain) == "normed"


def test_among_equals_family_comes_before_size():
    moe = entry("qwen_moe", "moe_experts", parameters=100)
    near, far = entry("near", parameters=90), entry("far", parameters=9)
    assert similar(moe, far, near) == "near"
    assert similar(moe, near, entry("qwen", parameters=1)) == "qwen"


def test_none_rather_than_a_poor_match():
    decoder = entry("decoder")
    assert similar(decoder) is None
    assert similar(entry("odd", *"abcdef"), decoder) is None
    assert similar(entry("encoder", "fft", generates=False), decoder) is None
    assert similar(entry("with vision", "conv2d", modalities=["vision"]), decoder) is None
    assert similar(entry("unread", "fft", scan="source"), decoder) is None
    assert similar(entry("first", "fft"), entry("also unsupported", "fft")) is None


def test_the_page_shows_a_name_as_text():
    page = ranked(entry("<b>model", "fft")).to_html()
    assert "&lt;b&gt;model" in page and "<b>model" not in page
