import pytest

from trainshed.scoring.bleu import bleu


def test_any_reference_counts_in_any_case():
    references = [["Tu es très gentil.", "Vous êtes très gentil."], ["Il pleut à Paris."]]
    assert bleu(["vous êtes très gentil.", "Il pleut à Paris."], references) == pytest.approx(100)


def test_text_without_spaces_is_compared_by_character():
    precisions = 5 / 6 * 4 / 5 * 3 / 4 * 2 / 3
    assert bleu(["我是机器人吗"], [["我是机器人啊"]]) == pytest.approx(100 * precisions**0.25)
