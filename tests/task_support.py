"""Tiny models of each task, in folders that are laid out as their publishers lay them out."""

import json
import wave

import numpy as np
import onnx

from support import ort_oracle, parse, random

WIDTH, HEADS, SIZE = 32, 2, 16
MARKS = ["<s>", "</s>", "<turn>"]
START, END, TURN = 256, 257, 258
WORDS = 264
"""Some more than the tokenizer has, as models pad their vocabularies."""
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role[0] }}{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}<turn>a{% endif %}"
)


def write(folder, files):
    """Models, texts and JSON, by their paths."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, onnx.ModelProto):
            onnx.save(content, path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return folder


def byte_tokenizer(marks=MARKS):
    """Each byte is the token of its own number, and the marks follow."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    stand_ins = iter(range(256, 512))
    vocabulary = {chr(n if n in visible else next(stand_ins)): n for n in range(256)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": mark, "special": True, **flags}
            for n, mark in enumerate(marks, 256)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def _spelt_out(n, tag, past, causal):
    joins = [
        f"Concat<axis = 2>(past_{kind}{n}, {kind[0]}h#)" if past else f"Identity({kind[0]}h#)"
        for kind in ("key", "value")
    ]
    return f"""
        q4# = Reshape(q#, heads)  qh# = Transpose<perm = [0, 2, 1, 3]>(q4#)
        k4# = Reshape(k#, heads)  kh# = Transpose<perm = [0, 2, 1, 3]>(k4#)
        v4# = Reshape(v#, heads)  vh# = Transpose<perm = [0, 2, 1, 3]>(v4#)
        present_key# = {joins[0]}  present_value# = {joins[1]}
        kt# = Transpose<perm = [0, 1, 3, 2]>(present_key#)  scores# = MatMul(qh#, kt#)
        masked# = {"Where(causal, scores#, lowest)" if causal else "Identity(scores#)"}
        weights# = Softmax(masked#)  mixed# = MatMul(weights#, present_value#)
        turned# = Transpose<perm = [0, 2, 1, 3]>(mixed#)  attended# = Reshape(turned#, joined)
    """.replace("#", f"{n}{tag}")


def _layers(attend, tag=""):
    lines = [f"x0{tag} = Identity(embedded)"]
    for n in range(2):
        lines += [f"{part}{n}{tag} = MatMul(x{n}{tag}, w{part}{n})" for part in "qkv"]
        lines += [attend(n), f"x{n + 1}{tag} = Add(x{n}{tag}, attended{n}{tag})"]
    return " ".join([*lines, f"raw{tag} = MatMul(x2{tag}, head) logits{tag} = Add(raw{tag}, bias)"])


def _renamed(graph, names):
    for info in (*graph.input, *graph.output):
        info.name = names.get(info.name, info.name)
    for node in graph.node:
        for values in (node.input, node.output):
            values[:] = [names.get(name, name) for name in values]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _renamed(attribute.g, names)


GENAI = ("genai", "recurrent", "sliding")
_SLOTS = [f"{kind}{n}" for n in range(2) for kind in ("key", "value")]


def decoder(layout):
    """Two layers of attention. It writes only small letters.

    plain: no cache. first, later: the two graphs of `merged`, as files. As in real ones, the later
    graph has no causal mask. recurrent: `genai` with a running sum as a further state.
    """
    shapes = {"table": (WORDS, WIDTH), "places": (1024, WIDTH), "head": (WIDTH, WORDS)}
    shapes |= {f"w{part}{n}": (WIDTH, WIDTH) for part in "qkv" for n in range(2)}
    weights = {name: random(*shape, seed=n) / 4 for n, (name, shape) in enumerate(shapes.items())}
    weights["bias"] = np.float32([0 if 97 <= n <= 122 else -99 for n in range(WORDS)])
    weights |= {"heads": [1, -1, HEADS, SIZE], "joined": [1, -1, WIDTH], "lowest": np.float32(-1e9)}
    weights |= {"zero_": 0, "one_": 1, "one": [1], "two": [2], "last": [-1], "all": [1 << 40]}
    inputs = ["int64[batch_size, n] input_ids", "int64[batch_size, total] attention_mask"]
    is_fused = layout in GENAI
    pasts = [
        f"float[batch_size, {HEADS}, past, {'kv_cache_dim' if is_fused else SIZE}] past_{slot}"
        for slot in _SLOTS
    ]
    presents = [f"present_{slot}" for slot in _SLOTS]
    body = (
        "sizes = Shape(attention_mask) total = Gather(sizes, one_) words = Gather(table, input_ids)"
    )

    if is_fused:
        body += " count = ReduceSum(attention_mask, one) end = Sub(count, one)"
        body += " seqlens = Cast<to = 6>(end) total32 = Cast<to = 6>(total)"
        if layout == "recurrent":
            pasts.append(f"float[batch_size, 1, {WIDTH}] past_sum")
            presents.append("present_sum")
            body += " sums = CumSum(words, one_) carried = Add(sums, past_sum) tamed = Sin(carried)"
            body += " present_sum = Slice(carried, last, all, one)"
        body += f" embedded = Identity({'tamed' if layout == 'recurrent' else 'words'}) "
        window = ", local_window_size = 4, sliding_window_cache = 1" * (layout == "sliding")
        attention = f"""attended#, present_key#, present_value# = com.microsoft.GroupQueryAttention
            <num_heads = {HEADS}, kv_num_heads = {HEADS}{window}>
            (q#, k#, v#, past_key#, past_value#, seqlens, total32)"""
        body += _layers(lambda n: attention.replace("#", str(n)))
    else:
        inputs.append("int64[batch_size, n] position_ids")
        body += " at = Gather(places, position_ids) embedded = Add(words, at)"
        body += " columns = Range(zero_, total, one_) rows = Unsqueeze(position_ids, two)"
        body += " causal = LessOrEqual(columns, rows) "

        def graph(tag, past, causal):
            return _layers(lambda n: _spelt_out(n, tag, past, causal), tag)

        def branch(tag, past):
            results = ", ".join(name + tag for name in ("logits", *presents))
            return f"b{tag} () => ({results}) {{ {graph(tag, past, not past)} }}"

        if layout == "merged":
            inputs.append("bool[1] use_cache_branch")
            body += f"""logits, {", ".join(presents)} = If(use_cache_branch)
                <then_branch = {branch("t", True)}, else_branch = {branch("e", False)}>"""
        else:
            body += graph("", layout in ("optimum", "later"), layout != "later")
        pasts *= layout not in ("plain", "first")
        presents *= layout != "plain"

    signature = f"({', '.join(inputs + pasts)}) => ({', '.join(['logits', *presents])})"
    model = parse(f"decoder {signature} {{ {body} }}", **weights)
    names = {"past_sum": "past.0.recurrent", "present_sum": "present.0.recurrent"}
    for slot in _SLOTS:
        names[f"past_{slot}"] = f"past_key_values.{slot[-1]}.{slot[:-1]}"
        names[f"present_{slot}"] = f"present.{slot[-1]}.{slot[:-1]}"
    _renamed(model.graph, names)
    return model


def language_folder(folder, layout="optimum", **more):
    files = {
        "tokenizer.json": byte_tokenizer(),
        "tokenizer_config.json": {"chat_template": TEMPLATE, "bos_token": {"content": "<s>"}},
    }
    if layout in GENAI:
        config = {"context_length": 1024, "eos_token_id": END, "decoder": {"head_size": SIZE}}
        files |= {"model.onnx": decoder(layout), "genai_config.json": {"model": config}}
    else:
        files["config.json"] = {"max_position_embeddings": 1024, "eos_token_id": END}
        names = {"decoder_model_merged" if layout == "merged" else "model": layout}
        if layout == "pair":
            names = {"decoder_model": "first", "decoder_with_past_model": "later"}
        files |= {f"onnx/{name}.onnx": decoder(kind) for name, kind in names.items()}
    return write(folder, files | {f"{name}.json": content for name, content in more.items()})


def oracle_scores(layout):
    """ONNX Runtime's scores for the token after some others, all of which it reads each time."""
    is_fused = layout in GENAI
    session = ort_oracle(decoder(layout if is_fused else "plain"))
    cache = np.zeros((1, HEADS, 4 * (layout == "sliding"), SIZE), np.float32)

    def scores(ids):
        feeds = {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, len(ids)), np.int64),
            "position_ids": np.arange(len(ids))[None],
            "past.0.recurrent": np.zeros((1, 1, WIDTH), np.float32),
        }
        feeds = {info.name: feeds.get(info.name, cache) for info in session.get_inputs()}
        return session.run(["logits"], feeds)[0][0, -1]

    return scores


def oracle_tokens(layout, prompt, count):
    scores, ids = oracle_scores(layout), list(prompt)
    for _ in range(count):
        ids.append(int(scores(ids).argmax()))
    return ids[len(prompt) :]


EMBEDDING = random(WORDS, 8, seed=1)


def embedder_folder(folder, shape="batch, length", modules=("Pooling", "Normalize"), **pooling):
    """Each token's vector is its row of `EMBEDDING`. The tokenizer pads and cuts, to no purpose."""
    inputs = ", ".join(f"int64[{shape}] {name}" for name in ("input_ids", "attention_mask"))
    body = "last_hidden_state = Gather(table, input_ids)"
    tokenizer = byte_tokenizer()
    tokenizer["padding"] = {"strategy": {"Fixed": 9}, "pad_id": END, "pad_token": "</s>"}
    tokenizer["truncation"] = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    files = {
        "onnx/model.onnx": parse(
            f"m ({inputs}) => (last_hidden_state) {{ {body} }}", table=EMBEDDING
        ),
        "tokenizer.json": tokenizer,
        "sentence_bert_config.json": {"max_seq_length": 12},
    }
    if modules:
        files["modules.json"] = [{"type": f"st.models.{m}", "path": f"1_{m}"} for m in modules]
        files["1_Pooling/config.json"] = pooling or {"pooling_mode_mean_tokens": True}
    return write(folder, files)


WHISPER_MARKS = "endoftext startoftranscript en de translate transcribe nospeech notimestamps"
TEXT_END, OPENING, ENGLISH, GERMAN, TRANSLATE, TRANSCRIBE, NO_SPEECH, _, TIME = range(256, 265)


def whisper_folder(folder, script, opening=None):
    """A Whisper with windows of two seconds, which follows a script if it hears anything.

    script: for each token after the task, the scores that are not 0. opening: those for the first.
    Its scores are a multiple of the encoder's cache, for which later steps give a dummy.
    """
    table = np.zeros((32, TIME + 101), np.float32)
    for row, scores in enumerate([opening or {GERMAN: 30}, {}, *script]):
        table[row, list(scores)] = list(scores.values())
    encoder = """encoder (float[batch_size, feature_size, frames] input_features)
        => (last_hidden_state) {
            mixed = Conv(input_features, taps)  placed = Add(mixed, places)
            peak = ReduceMax(placed)  last_hidden_state = Sign(peak) }"""
    signature = """(int64[batch_size, n] input_ids, float[batch_size, 1, 1] encoder_hidden_states,
        int64[batch_size, past_length] past_own, float[batch_size, heard_length, 1] past_heard,
        bool[1] use_cache_branch) => (logits, present_own, present_heard)"""
    body = """
        heard, present_heard = If(use_cache_branch) <
            then_branch = later () => (a, b) { a = Identity(past_heard) b = Identity(dummy) },
            else_branch = first () => (c, d) {
                c = Identity(encoder_hidden_states) d = Identity(encoder_hidden_states) }>
        present_own = Concat<axis = 1>(past_own, input_ids)
        count = Shape<start = 1>(present_own)  row = Sub(count, one)
        scores = Gather(table, row)  logits = Mul(scores, heard)"""
    dummy = np.zeros((0, 1, 1), np.float32)
    merged = parse(f"decoder {signature} {{ {body} }}", table=table, one=[1], dummy=dummy)
    names = {"past_own": "past_key_values.0.decoder.key", "present_own": "present.0.decoder.key"}
    names |= {
        "past_heard": "past_key_values.0.encoder.key",
        "present_heard": "present.0.encoder.key",
    }
    _renamed(merged.graph, names)
    taps, places = np.ones((1, 80, 1), np.float32), np.full((1, 1, 200), 999, np.float32)
    preprocessor = {"feature_extractor_type": "WhisperFeatureExtractor", "feature_size": 80}
    files = {
        "onnx/encoder_model.onnx": parse(encoder, taps=taps, places=places),
        "onnx/decoder_model_merged.onnx": merged,
        "tokenizer.json": byte_tokenizer([f"<|{mark}|>" for mark in WHISPER_MARKS.split()]),
        "config.json": {"max_target_positions": 48},
        "generation_config.json": {"is_multilingual": True, "suppress_tokens": [ord("#")]},
        "preprocessor_config.json": preprocessor | {"chunk_length": 2, "nb_max_frames": 200},
    }
    return write(folder, files)


def tone(seconds, rate=16_000, hertz=440):
    return np.float32(0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate))


def write_wav(path, samples, rate=16_000):
    """`samples` may have a column for each channel."""
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1] if samples.ndim > 1 else 1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.rint(samples * 2**15).astype("<i2").tobytes())
    return path
