"""Damages valid models. Whatever comes of that must end in a result or in a refusal."""

from contextlib import suppress

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

import wgonnx
from fuzzing.properties import open_session

TIMEOUT_SECONDS = 20
NUMBERS = [0, 0, 1, 1, -1, -1, 2, 3, -2, 5, -7, 64, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, float("inf"), float("nan")]
TEXTS = ["", "x", "NOTSET", "SAME_UPPER", "linear", "reflect", "none", "max", "é */ }", b"\xff"]
TYPES = ["float32", "float16", "float64", "int64", "int32", "uint8", "uint64", "bool", "object"]


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _any_node(random, model):
    nodes = [node for graph in _graphs(model.graph) for node in graph.node]
    return random.choice(nodes) if nodes else model.graph.node.add()


def _any_value(random, kind):
    count = random.choice([1, 1, 2, 2, 3, 4, 6])
    match kind:
        case AttributeProto.INT:
            return random.choice(NUMBERS)
        case AttributeProto.FLOAT:
            return random.choice(FLOATS)
        case AttributeProto.STRING:
            return random.choice(TEXTS)
        case AttributeProto.FLOATS:
            return random.choices(FLOATS, k=count)
        case AttributeProto.STRINGS:
            return random.choices(TEXTS, k=count)
        case AttributeProto.TENSOR:
            return numpy_helper.from_array(_changed_array(random, np.ones(count, np.float32)))
    return random.choices(NUMBERS, k=count)


def change_attribute(random, model, feeds):
    """Set one of the attributes that the op has in the standard, mostly with the right type."""
    node = _any_node(random, model)
    kinds = {attribute.name: attribute.type for attribute in node.attribute}
    with suppress(onnx.defs.SchemaError):
        known = onnx.defs.get_schema(node.op_type, node.domain).attributes
        kinds |= {name: known[name].type.value for name in sorted(known)}
    name, kind = random.choice([*kinds.items()] or [("axis", AttributeProto.INT)])
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    old = next((list(a.ints) for a in node.attribute if a.name == name), None)
    if old and random.random() < 0.6:
        old[random.randrange(len(old))] = random.choice(NUMBERS)
        kept.append(helper.make_attribute(name, old))
    elif random.random() < 0.85:
        kind = kind if random.random() < 0.8 else random.randint(1, 8)
        kept.append(helper.make_attribute(name, _any_value(random, kind)))
    node.CopyFrom(_with_attributes(node, kept))


def _with_attributes(node, attributes):
    names = {"input": node.input, "output": node.output, "name": node.name}
    return onnx.NodeProto(op_type=node.op_type, domain=node.domain, attribute=attributes, **names)


def _changed_array(random, x):
    """Another type, rank, size or element."""
    match random.randrange(6):
        case 0 | 1:
            dtype = random.choice(TYPES)
            if "object" in (dtype, x.dtype):
                return np.full(x.shape, "a" if dtype == "object" else 1, dtype)
            return x.astype(np.float32).astype(dtype)
        case 2:
            return np.resize(x, random.choice([(), (x.size,), (1, *x.shape), x.shape[1:]]))
        case 3 if x.ndim:
            shape = list(x.shape)
            shape[random.randrange(x.ndim)] = random.choice([0, 0, 1, 2, 3, 7])
            return np.resize(x, shape)
    if x.size and x.dtype.kind in "fiu":
        x = x.copy()
        value = random.choice(FLOATS if x.dtype.kind == "f" else NUMBERS)
        x.flat[random.randrange(x.size)] = np.array(value).astype(x.dtype)
    return x


def change_tensor(random, model, feeds):
    """Change a weight, or a feed along with its declaration, which may become a weight."""
    graph = model.graph
    fed = [info for info in graph.input if isinstance(feeds.get(info.name), np.ndarray)]
    if not fed and not graph.initializer:
        return
    chosen = random.choice([*fed, *graph.initializer])
    is_fed = isinstance(chosen, onnx.ValueInfoProto)
    x = _changed_array(random, feeds[chosen.name] if is_fed else numpy_helper.to_array(chosen))
    tensor = numpy_helper.from_array(
        np.where(x == 0, "", x) if x.dtype == object else x, chosen.name
    )
    if not is_fed:
        chosen.CopyFrom(tensor)
    elif random.random() < 0.3:
        graph.initializer.append(tensor)
        graph.input.remove(chosen)
        del feeds[tensor.name]
    else:
        feeds[chosen.name] = x
        shape = [None if random.random() < 0.3 else size for size in x.shape]
        chosen.CopyFrom(helper.make_tensor_value_info(chosen.name, tensor.data_type, shape))
    for info in graph.output:
        info.ClearField("type")


def change_names(random, model, feeds):
    node, other = _any_node(random, model), _any_node(random, model)
    names = node.input if random.random() < 0.75 else node.output
    name = random.choice([*other.input, *other.output, "", "", "missing"])
    place = random.randint(0, len(names))
    names[place : place + random.randint(0, 1)] = [name] * random.randint(0, 1)


def change_operator(random, model, feeds):
    if random.random() < 0.4 and model.opset_import:
        random.choice(model.opset_import).version = random.randint(0, 30)
        return
    node = _any_node(random, model)
    node.op_type = random.choice(sorted({s.name for s in onnx.defs.get_all_schemas()}))
    node.ClearField("attribute")


def change_declaration(random, model, feeds):
    graph = random.choice(list(_graphs(model.graph)))
    infos = random.choice([graph.input, graph.output])
    info = random.choice(infos) if infos else infos.add()
    match random.randrange(5):
        case 0:
            info.type.tensor_type.elem_type = random.randint(0, 30)
        case 1:
            info.type.tensor_type.shape.dim.add().dim_value = random.choice(NUMBERS)
        case 2:
            info.ClearField("type")
        case 3:
            infos.remove(info)
        case 4:
            infos.append(info)


def change_kind(random, model, feeds):
    """Give a node a sequence or an empty optional in the place of a tensor."""
    graph = random.choice(list(_graphs(model.graph)))
    uses = [(at, n) for at, node in enumerate(graph.node) for n in range(len(node.input))]
    if uses:
        at, n = random.choice(uses)
        names = graph.node[at].input
        op = random.choice(["SequenceConstruct", "SequenceEmpty", "Optional"])
        items, names[n] = [names[n]] * (op == "SequenceConstruct"), f"{names[n]}_{op}"
        graph.node.insert(at, helper.make_node(op, items, [names[n]]))


def forget_shapes(random, model, feeds):
    for info in model.graph.input:
        if info.type.HasField("tensor_type") and random.random() < 0.7:
            info.type.tensor_type.ClearField("shape")


CHANGES = [change_attribute] * 4 + [change_tensor] * 5
CHANGES += [change_names, change_operator, change_declaration, change_kind, forget_shapes]


def mutated(random, model, feeds):
    """The bytes of a damaged copy, and feeds to go with it."""
    data, feeds = bytearray(model.SerializeToString()), dict(feeds)
    match random.randrange(12):
        case 0:
            return bytes(data[: random.randrange(len(data))]), feeds
        case 1 | 2:
            for _ in range(random.randint(1, 3)):
                data[random.randrange(len(data))] ^= 1 << random.randrange(8)
            return bytes(data), feeds
    model = onnx.load_from_string(bytes(data))
    with np.errstate(all="ignore"):
        for change in random.choices(CHANGES, k=random.choice([1, 1, 2, 3])):
            change(random, model, feeds)
    return model.SerializeToString(), feeds


def check_survives(data, feeds, family):
    def run(data):  # A mutant may be a valid model whose Loop never ends.
        open_session(data, family=family).run(feeds, timeout=TIMEOUT_SECONDS)

    for attempt in (wgonnx.prepare, run):
        try:
            attempt(data)
        except (wgonnx.InternalError, wgonnx.DeviceError):
            raise  # Neither is ever the model's fault.
        except wgonnx.WgonnxError:
            pass
