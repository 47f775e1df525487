"""`LanguageModel` and `wgonnx chat`, on a tiny decoder in each layout that exporters write."""

import io

import numpy as np
import pytest

from cli_support import printed, refusal, report, wgonnx
from support import Counting, parse
from task_support import (
    END,
    START,
    TURN,
    byte_tokenizer,
    decoder,
    language_folder,
    oracle_scores,
    oracle_tokens,
    write,
)
from wgonnx import Array, InputError, LanguageModel, ModelError
from wgonnx.gpu.device import default_device
from wgonnx.model import load
from wgonnx.tasks import decoder as decoding
from wgonnx.tasks.last_scores import with_last_scores
from wgonnx.tasks.naming import locate
from wgonnx.tasks.reply import Speller
from wgonnx.tasks.sampling import Chooser, Sampler, Sampling
from wgonnx.tasks.template import ChatTemplate
from wgonnx.tasks.tokenizer import Tokenizer

HELLO = [{"role": "user", "content": "hello"}]
HELLO_IDS = [START, TURN, *b"uhello", TURN, *b"a"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return language_folder(tmp_path_factory.mktemp("language"))


@pytest.fixture(scope="module")
def model(folder):
    with LanguageModel(folder) as model:
        yield model


def finished(reply):
    assert "".join(reply) == reply.text
    return reply


@pytest.mark.parametrize(
    "layout", ["plain", "optimum", "merged", "pair", "genai", "recurrent", "sliding"]
)
def test_two_turns_have_the_tokens_of_onnx_runtime(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(decoding, "CHUNK", 4)
    model = LanguageModel(language_folder(tmp_path, layout))
    first = finished(model.stream(HELLO, max_tokens=5))
    assert first.tokens == oracle_tokens(layout, HELLO_IDS, 5)
    assert (first.text, first.ending) == (bytes(first.tokens).decode(), "max_tokens")

    more = [{"role": "assistant", "content": first.text}, {"role": "user", "content": "go on"}]
    second = finished(model.stream(HELLO + more, max_tokens=5))
    ids = [*HELLO_IDS, *first.tokens, TURN, *b"ugo on", TURN, *b"a"]
    assert second.tokens == oracle_tokens(layout, ids, 5)
    assert (second.prompt_tokens, second.cached_tokens) == (len(ids), len(HELLO_IDS) + 4)


def test_a_prompt_is_read_once_however_its_reply_is_changed(model):
    first = finished(model.stream("once", max_tokens=3))
    again = finished(model.stream("once", max_tokens=3))
    other = finished(model.stream("once!!", max_tokens=3))
    assert (again.tokens, again.cached_tokens) == (first.tokens, 4)
    assert (other.tokens, other.cached_tokens) == (oracle_tokens("plain", b"once!!", 3), 4)


def test_a_beginning_that_prompts_share_is_kept(model):
    page = "a long page of text: "
    replies = [
        finished(model.stream(page + word, max_tokens=2)) for word in ("1?", "2?", "3?", "4?")
    ]
    assert [reply.cached_tokens for reply in replies] == [0, 0, len(page), len(page)]
    assert replies[-1].tokens == oracle_tokens("plain", f"{page}4?".encode(), 2)


def test_replies_may_be_interleaved(model):
    replies = [model.stream(prompt, max_tokens=4) for prompt in ("ab", "cd")]
    assert len(list(zip(*replies, strict=True))) == 4
    assert [r.tokens for r in replies] == [oracle_tokens("plain", p, 4) for p in (b"ab", b"cd")]


def test_a_warm_step_builds_nothing_and_reads_back_one_token(model):
    def plans():
        return [len(list(session._program.executables)) for session in model._sessions]

    model.generate("warm", max_tokens=8, temperature=1, top_k=5, repetition_penalty=1.1)
    before = plans()
    reply = model.stream("warm", max_tokens=8, temperature=0.3, top_k=9, repetition_penalty=2)
    next(reply)
    with Counting() as made:
        assert len(list(reply)) == 7
    assert plans() == before
    assert (made["pipelines"], made["readbacks"]) == (0, 7)
    assert made["bytes read"] < 7 * 100


@pytest.mark.parametrize(("layout", "products"), [("optimum", 1), ("merged", 2)])
def test_only_the_last_position_is_scored(layout, products):
    nodes = list(with_last_scores(load(decoder(layout)), "logits").graph.walk())
    rows = {node.outputs[0] for node in nodes if node.op == "last_row"}
    assert sum(node.op == "MatMul" and node.inputs[0] in rows for node in nodes) == products


def test_scores_that_mix_positions_are_left_whole():
    mixing = "m (x, w) => (logits) { a = MatMul(x, c) b = ReduceMax(a) logits = Add(a, b) }"
    graph = with_last_scores(load(parse(mixing, c=np.eye(2, dtype="f"))), "logits").graph
    assert [node.op for node in graph.nodes] == ["MatMul", "ReduceMax", "Add", "last_row"]


class EvenDraws:
    def __init__(self, count):
        self.random = iter((np.arange(count) + 0.5) / count).__next__


@pytest.mark.parametrize(
    ("settings", "odds"),
    [
        ({"temperature": 1}, [2, 0, 8, 1, 4, 1]),
        ({"temperature": 0.5}, [4, 0, 64, 1, 16, 1]),
        ({"temperature": 1, "top_k": 3}, [2, 0, 8, 0, 4, 0]),
        ({"temperature": 1, "top_k": 99, "top_p": 0.7}, [0, 0, 8, 0, 4, 0]),
        ({"temperature": 1, "top_k": 2, "top_p": 0.6}, [0, 0, 1, 0, 0, 0]),
        ({"temperature": 1, "top_p": 1e-9}, [0, 0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_by_their_probabilities(settings, odds):
    scores = Array(np.float32([[1, -np.inf, 3, 0, 2, 0]]) * np.float32(np.log(2)) + 50)
    choose = Chooser(Sampler(default_device().raw), Sampling(**settings), None, [])
    choose._generator = EvenDraws(86)
    counts = np.bincount([choose(scores) for _ in range(86)], minlength=6)
    np.testing.assert_allclose(counts, np.array(odds) / sum(odds) * 86, atol=1)
    assert not counts[np.equal(odds, 0)].any()


def test_the_penalty_covers_the_prompt_and_the_reply(model):
    scores, ids = oracle_scores("plain"), list(b"the quick brown")
    for _ in range(8):
        row = scores(ids)
        row[ids] = np.where(row[ids] > 0, row[ids] / 3, row[ids] * 3)
        ids.append(int(row.argmax()))
    got = model.generate("the quick brown", max_tokens=8, repetition_penalty=3)
    assert got == bytes(ids[-8:]).decode() != model.generate("the quick brown", max_tokens=8)


def test_a_seed_repeats_a_reply(model):
    a, b, c = (model.generate("ab", max_tokens=8, temperature=9, seed=n) for n in (1, 1, 2))
    assert a == b != c


@pytest.mark.parametrize(
    ("published", "asked", "wanted"),
    [
        ({"do_sample": False, "temperature": 0.5, "top_k": 1}, {}, Sampling()),
        ({"do_sample": False, "top_k": 1}, {"temperature": 2}, Sampling(2)),
        ({}, {"top_p": 0.5}, Sampling(1, 0, 0.5)),
        ({"do_sample": True, "top_k": 20}, {}, Sampling(1, 20)),
        ({"do_sample": True, "temperature": 0.6}, {"temperature": 0}, Sampling()),
    ],
)
def test_settings_default_to_the_publishers(published, asked, wanted):
    assert Sampling.of(published, **asked) == wanted


def test_stop_strings_span_tokens_and_are_left_out(model):
    whole = model.generate("abc", max_tokens=10)
    stop = whole[4:7]
    reply = finished(model.stream("abc", max_tokens=10, stop=["???", stop]))
    assert (reply.text, reply.ending) == (whole[: whole.index(stop)], "stop")
    assert model.generate("abc", max_tokens=10, stop=whole[-2:] + "?") == whole


def test_a_stop_token_ends_a_reply(tmp_path):
    tokens = oracle_tokens("plain", b"abc", 4)
    settings = {"generation_config": {"eos_token_id": [END, tokens[3]]}}
    model = LanguageModel(language_folder(tmp_path, **settings))
    reply = finished(model.stream("abc"))
    assert (reply.tokens, reply.ending) == (tokens[: tokens.index(tokens[3])], "stop")


def test_a_full_context(tmp_path):
    model = LanguageModel(language_folder(tmp_path, config={"n_positions": 8}))
    with pytest.warns(RuntimeWarning, match="context of 8 tokens is full"):
        reply = finished(model.stream("1234567"))
    assert (len(reply.tokens), reply.ending) == (1, "context")
    with pytest.raises(InputError, match="the prompt has 8 tokens, and the model takes 8"):
        model.stream("12345678")


def test_a_character_of_several_tokens_comes_whole(folder):
    speller = Speller(Tokenizer(folder / "tokenizer.json"), list(b"a"))
    pieces = [speller.add(token) for token in [*"é".encode(), TURN, 263, *"猫!".encode()]]
    assert pieces == ["", "é", "", "", "", "", "猫", "!"]


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("", {}, "the prompt is empty"),
        (["hello"], {}, "a list of messages"),
        ("a", {"temperature": -1}, "temperature must be a number from 0 up"),
        ("a", {"temperature": float("nan")}, "temperature must be"),
        ("a", {"top_p": 0}, "top_p must be above 0"),
        ("a", {"top_k": 1.5}, "top_k must be a whole number"),
        ("a", {"repetition_penalty": 0}, "repetition_penalty must be"),
        ("a", {"max_tokens": 0}, "max_tokens must be"),
        ("a", {"seed": -1}, "seed must be"),
        ("a", {"stop": ""}, "stop must be"),
    ],
)
def test_bad_settings(model, prompt, settings, message):
    with pytest.raises(InputError, match=message):
        model.stream(prompt, **settings)


def rendered(folder, source):
    write(folder, {"model.onnx": "", "chat_template.jinja": source})
    return ChatTemplate(locate(folder)).render([{"role": "user", "content": "<é>"}])


def test_templates_have_what_transformers_gives_them(tmp_path):
    source = """{% for m in messages %}
        {%- generation %}{{ m.content | tojson }}{% endgeneration %}
        {% break %}
    {% endfor %}{{ strftime_now('%%') }}"""
    assert rendered(tmp_path, source) == '"<é>"%'
    with pytest.raises(InputError, match="refuses these messages: no system"):
        rendered(tmp_path, "{{ raise_exception('no system') }}")


@pytest.mark.parametrize(
    "source", ["{{ raise_exception.__globals__.json }}", "{{ messages.pop() }}"]
)
def test_a_template_stays_in_its_sandbox(tmp_path, source):
    with pytest.raises(ModelError, match="unsafe"):
        rendered(tmp_path, source)


def test_the_command_answers_a_prompt(folder):
    wanted = oracle_tokens("plain", HELLO_IDS, 3)
    outcome = wgonnx("chat", folder, "--prompt", "hello", "--temperature", 0, "--max-tokens", 3)
    assert outcome.out == bytes(wanted).decode() + "\n"
    assert "tokens/s" in outcome.err
    raw = report("chat", folder, "-p", "hello", "--raw", "--max-tokens", 2)
    assert raw["tokens"] == oracle_tokens("plain", b"hello", 2)


def test_the_command_holds_a_conversation(folder, model, monkeypatch):
    lines = "\ufeffhello\r\n\r\né\r\n/clear\r\nhello\r\n/exit\r\nunread"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(lines.encode()), "cp1252"))
    first, second, third = printed("chat", folder, "--max-tokens", 3).split()
    more = [{"role": "assistant", "content": first}, {"role": "user", "content": "é"}]
    assert first == third == model.generate(HELLO, max_tokens=3)
    assert second == model.generate(HELLO + more, max_tokens=3)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[n] x) => (logits) { logits = Neg(x) }", "no input 'input_ids'"),
        ("(int64[1, n] input_ids) => (y) { y = Neg(input_ids) }", "no output 'logits'"),
        ("(int64[1, n] input_ids, float[n] x) => (logits) { logits = Neg(x) }", "takes 'x'"),
        (
            "(int64[1, n] input_ids, float[1, n] past_0) => (logits) { logits = Neg(past_0) }",
            "continues its input 'past_0'",
        ),
    ],
)
def test_other_models_are_refused(tmp_path, graph, message):
    write(tmp_path, {"model.onnx": parse(f"m {graph}"), "tokenizer.json": byte_tokenizer()})
    assert message in refusal("chat", tmp_path, "-p", "a")


def test_infer_and_bench_start_with_an_empty_cache(tmp_path):
    folder = language_folder(tmp_path, "genai")
    logits = report("infer", folder, "-t", "a=b", "--output-name", "logits")["outputs"]["logits"]
    np.testing.assert_allclose(
        logits["data"][0][-1], oracle_scores("genai")(list(b"a=b")), atol=1e-3
    )
    feeds = report("bench", folder, "--runs", 1, "--set", "n=3", "--set", "total=3")["feeds"]
    assert feeds[-1]["shape"] == [1, 2, 0, 16]
