// Walks decision trees for one row of x, and folds the votes of the leaves that it reaches.
//
// The targets come in groups of WIDTH, each with its list of trees. A row's list is dealt out
// among `pieces` invocations, each of which takes SHARE trees a step.
//
// A node begins with four words: its test, its threshold, and where to go on true and on false.
// A float64 threshold has its high word in the next four. The test holds the feature's number above
// five bits: IS_SET, and one for each outcome of comparing with the threshold, which are set where
// the outcome counts as true. A leaf's number is complemented.
{% from "macros/floats.wgsl" import equal, is_nan, less with context %}

const WIDTH = {{ width }};
const SHARE = {{ share }};

const BELOW = 0u;
const EQUAL = 1u;
const ABOVE = 2u;
const MISSING = 3u;
const IS_SET = 16;

fn combine(a: {{ element }}, b: {{ element }}) -> {{ element }} {
    return {{ combine }};
}

{% if has_sets %}
// A set lies in `members` as its size, then the words of its values in ascending order.
fn is_member(value: {{ element }}, start: u32) -> bool {
    var low = start + 1u;
    var high = low + u32(load_members(start, 0u));
    while (low < high) {
        let middle = (low + high) / 2u;
    {% if element == "float64" %}
        let member = vec2u(vec2(load_members(middle, 0u), load_members(middle, 1u)));
    {% else %}
        let member = bitcast<f32>(load_members(middle, 0u));
    {% endif %}
        if ({{ equal("member", "value") }}) {
            return true;
        }
        if ({{ less("member", "value") }}) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    return false;
}
{% endif %}

fn leaf_of(row: u32, root: i32) -> u32 {
    var place = root;
    while (place >= 0) {
        let node = load4_nodes(u32(place), 0u);
        let value = load_x(row, u32(node.x) >> 5u);
{% if element == "float64" %}
        let threshold = vec2u(vec2(node.y, load_nodes(u32(place), 4u)));
{% else %}
        let threshold = bitcast<f32>(node.y);
{% endif %}
        var outcome = select(ABOVE, BELOW, {{ less("value", "threshold") }});
        outcome = select(outcome, EQUAL, {{ equal("value", "threshold") }});
{% if has_sets %}
        if ((node.x & IS_SET) != 0) {
            outcome = select(ABOVE, EQUAL, is_member(value, u32(node.y)));
        }
{% endif %}
        outcome = select(outcome, MISSING, {{ is_nan("value") }});
        place = select(node.w, node.z, ((node.x >> outcome) & 1) != 0);
    }
    return u32(~place);
}

fn kernel(item: u32) {
    // Neighbours take the same trees, so they share their upper nodes and end at like depths.
    let row = item % {{ rows }};
    let group = item / {{ rows }} % {{ groups }};
    let piece = item / {{ rows }} / {{ groups }};
    var totals = array<{{ element }}, WIDTH>();
    @unroll for (var n = 0u; n < WIDTH; n++) {
        totals[n] = load_neutral();
    }
    let first = step_number() * SHARE * {{ pieces }} + piece;
    let end = min(first + SHARE * {{ pieces }}, {{ slots }});
    for (var slot = first; slot < end; slot += {{ pieces }}) {
        let leaf = leaf_of(row, load_roots(group, slot));
        @unroll for (var n = 0u; n < WIDTH; n++) {
            totals[n] = combine(totals[n], load_votes(leaf, group, n));
        }
    }
    @unroll for (var n = 0u; n < WIDTH; n++) {
        if (step_number() > 0u) {
            totals[n] = combine(load_y(row, group, n, piece), totals[n]);
        }
        store_y(row, group, n, piece, totals[n]);
    }
}
