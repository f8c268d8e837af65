"""The tests that need `transformers`. test_transformers.py runs them."""

import os

import pytest
import tokenizers
import transformers

import headrace as hr
from tokenizer_support import BOS, EOS, ID, ids_of, letters, spelled, template

CAT = spelled("the", " ", "cat")


def test_these_tests_have_the_earlier_api():
    assert not hasattr(tokenizers.Tokenizer, "compile")


def test_a_fast_tokenizer_gives_what_it_would_itself(tmp_path):
    fast = transformers.PreTrainedTokenizerFast(
        tokenizer_object=letters(post_processor=template("<s>", "A")), model_max_length=2
    )
    fast.add_special_tokens({"eos_token": "</s>", "pad_token": "<pad>"})
    assert fast("the cat")["input_ids"] == [BOS, *CAT]
    fast("the cat", truncation=True, padding="max_length")  # It keeps these settings.
    fast.save_pretrained(tmp_path)
    for tokenizer in (fast, tmp_path):
        assert ids_of(["the cat"], tokenizer, 1, eos=fast.eos_token) == [[BOS, *CAT, EOS]]
        assert ids_of(["a"], tokenizer, bos=False, eos="<pad>") == [[ID["a"], len(ID)]]


def test_a_slow_tokenizer_is_refused():
    with pytest.raises(hr.InvalidType, match=r"a fast one of transformers.*not ByT5Tokenizer"):
        hr.range(1).tokenize(None, transformers.ByT5Tokenizer())


def test_a_part_written_in_python_is_refused():
    tokenizer = letters()
    tokenizer.normalizer = tokenizers.normalizers.Normalizer.custom(object())
    with pytest.raises(hr.InvalidType, match="the tokenizer cannot be sent to workers"):
        hr.range(1).tokenize(None, tokenizer)


def test_a_fork_after_tokenizing_gets_no_warning(capfd, monkeypatch):
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    assert ids_of(["the cat"] * 2, letters()) == [CAT] * 2
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    assert "parallelism" not in capfd.readouterr().err
