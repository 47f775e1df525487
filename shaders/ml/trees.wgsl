// Walks one decision tree for one row of x, and stores the number of the leaf that it reaches.
//
// A node is four words: its test, its threshold, and where to go on true and on false. The test
// holds the feature's number above five bits: IS_SET, and one for each outcome of comparing with
// the threshold, which are set where the outcome counts as true. A leaf's number is complemented.

const BELOW = 0u;
const EQUAL = 1u;
const ABOVE = 2u;
const MISSING = 3u;
const IS_SET = 16;

{% if has_sets %}
// A set lies in `members` as its size, then the bits of its values in ascending order.
fn is_member(value: f32, start: u32) -> bool {
    var low = start + 1u;
    var high = low + u32(load_members(start));
    while (low < high) {
        let middle = (low + high) / 2u;
        let member = bitcast<f32>(load_members(middle));
        if (member == value) {
            return true;
        }
        if (member < value) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    return false;
}
{% endif %}

fn kernel(item: u32) {
    // Neighbours take the same tree, so they share its upper nodes and end at like depths.
    let tree = item / {{ rows }};
    let row = item % {{ rows }};
    var place = load_roots(tree);
    while (place >= 0) {
        let node = load4_nodes(u32(place), 0u);
        let value = load_x(row, u32(node.x) >> 5u);
        let threshold = bitcast<f32>(node.y);
        var outcome = select(select(ABOVE, BELOW, value < threshold), EQUAL, value == threshold);
{% if has_sets %}
        if ((node.x & IS_SET) != 0) {
            outcome = select(ABOVE, EQUAL, is_member(value, u32(node.y)));
        }
{% endif %}
        outcome = select(outcome, MISSING, is_nan(value));
        place = select(node.w, node.z, ((node.x >> outcome) & 1) != 0);
    }
    store_y(tree, row, ~place);
}
