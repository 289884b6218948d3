import pytest
from helpers import write_recipe

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.quantization.recipes import load_recipe, shipped_recipes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ignore": ["lm_head"]}, "'lm_head' in ignore matches no layer.*proj_out"),
        ({"ignore": ["proj_out", "re:.*down_proj"]}, "fc2"),
        ({"ignore": ["proj_out", "encoder"]}, "To match part of a name"),
        ({"targets": ["Liner"]}, "Did you mean 'Linear'"),
        ({"targets": ["Linear", "Embedding"]}, "'Embedding' in targets matches no linear layer"),
        ({"targets": ["proj_out"]}, "has to stay float"),
        ({"targets": ["re:(unclosed"]}, "not a valid pattern"),
        ({"ignore": ["re:.*"]}, "leaves every layer"),
        ({"scheme": "W9A9"}, "refused by llm-compressor"),
        ({"dampening": 1}, "dampening"),
        ({"scheme": "NVFP4A16"}, "float4 weights"),
        (
            {
                "scheme": None,
                "config_groups": {"g": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 96}}},
            },
            "group size 96 does not divide",
        ),
    ],
)
def test_a_bad_recipe_is_explained(small_model, tmp_path, arguments, message):
    recipe = write_recipe(tmp_path / "r.yaml", "GPTQModifier", **{"scheme": "W8A8"} | arguments)
    with pytest.raises(whisperq.InputError, match=message):
        load_recipe(recipe, open_checkpoint(small_model).shape)


@pytest.mark.parametrize("text", ["", "a: [", "- 1", "x: !!python/object/apply:os.getcwd []"])
def test_a_file_that_is_no_recipe_is_refused(small_model, tmp_path, text):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(whisperq.InputError, match=r"r\.yaml"):
        load_recipe(tmp_path / "r.yaml", open_checkpoint(small_model).shape)


def test_only_the_gptq_recipes_need_data(small_model):
    shape = open_checkpoint(small_model).shape
    without = {name for name in shipped_recipes() if not load_recipe(name, shape).needs_data}
    assert without == {"fp8", "rtn-w4a16", "rtn-w8a8"}


def test_a_recipe_that_vllm_would_misread_is_a_warning(small_model, tmp_path, caplog):
    shape = open_checkpoint(small_model).shape
    load_recipe("w8a8", shape)
    assert "vLLM" not in caplog.text
    load_recipe(write_recipe(tmp_path / "r.yaml", scheme="W8A8", ignore=["proj_out", "re:.*fc2"]), shape)
    assert "vLLM would load wrongly" in caplog.text


def test_a_recipe_that_forgets_the_head_still_leaves_it_tied(small_model, tmp_path, caplog):
    recipe = write_recipe(tmp_path / "r.yaml", scheme="W8A16", targets="Linear", ignore=[])
    assert open_checkpoint(whisperq.quantize(small_model, recipe, out=tmp_path / "q").folder).weights.tied
    assert "Added it to `ignore`" in caplog.text
