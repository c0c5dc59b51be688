from icecli.conversations.messages import Memo


def test_work_is_done_once_for_each_text():
    asked = []
    length = Memo(lambda text: asked.append(text) or len(text))
    assert [length(text) for text in ("one", "", "three", "one", "")] == [3, 0, 5, 3, 0]
    assert asked == ["one", "", "three"]


def test_results_are_dropped_once_their_texts_pass_the_bound():
    asked = []
    length = Memo(lambda text: asked.append(text) or len(text), most_chars=1000)
    texts = ["a", "b" * 2000, "c", "a"]
    assert [length(text) for text in texts] == [1, 2000, 1, 1]
    assert asked == texts
