// A stable merge sort of each row of keys, which yields the places of the first `count`.
//
// Step 0 sorts short runs by counting. Every later step merges runs in pairs, from one half of
// `runs` into the other, and each invocation makes a few neighbouring entries of a merged run.
// What lies past `count` in a run can never matter, so it is dropped.

const FIRST_RUN = {{ first_run }};
const SHARE = {{ share }};

// The first word of a key, and the key's place in its row.
alias Entry = vec2u;

fn precedes(row: u32, a: Entry, b: Entry) -> bool {
    if (a.x != b.x) {
        return a.x < b.x;
    }
    for (var word = 1u; word < {{ words }}; word++) {
        let left = load_keys(row, a.y, word);
        let right = load_keys(row, b.y, word);
        if (left != right) {
            return left < right;
        }
    }
    return a.y < b.y;
}

fn unsorted(row: u32, place: u32) -> Entry {
    return Entry(load_keys(row, place, 0u), place);
}

fn earlier(row: u32, place: u32) -> Entry {
    return load_runs(1u - step_number() % 2u, row, min(place, {{ width - 1 }}));
}

fn emit(row: u32, place: u32, entry: Entry) {
    if ((FIRST_RUN << step_number()) < {{ width }}) {
        store_runs(step_number() % 2u, row, place, entry);
    } else if (place < {{ count }}) {
        store_order(row, place, i32(entry.y));
    }
}

fn sort_by_counting(row: u32, first: u32) {
    let start = first / FIRST_RUN * FIRST_RUN;
    let end = min(start + FIRST_RUN, {{ width }});
    for (var place = first; place < min(first + SHARE, end); place++) {
        let entry = unsorted(row, place);
        var rank = 0u;
        for (var other = start; other < end; other++) {
            rank += u32(precedes(row, unsorted(row, other), entry));
        }
        emit(row, start + rank, entry);
    }
}

fn merge(row: u32, first: u32) {
    let run = FIRST_RUN << (step_number() - 1u);
    let left = first / (2u * run) * (2u * run);
    let right = min(left + run, {{ width }});
    let left_count = min(right - left, {{ count }});
    let right_count = min(min(run, {{ width }} - right), {{ count }});
    let skipped = first - left;
    let wanted = min(left_count + right_count, {{ count }});
    if (skipped >= wanted) {
        return;
    }

    // Finds how many of the entries that come before ours are from the left run.
    var taken = skipped - min(skipped, right_count);
    var most = min(skipped, left_count);
    while (taken < most) {
        let guess = (taken + most) / 2u;
        if (precedes(row, earlier(row, left + guess), earlier(row, right + skipped - guess - 1u))) {
            taken = guess + 1u;
        } else {
            most = guess;
        }
    }

    for (var made = skipped; made < min(skipped + SHARE, wanted); made++) {
        let a = earlier(row, left + taken);
        let b = earlier(row, right + made - taken);
        let from_left = made - taken >= right_count || (taken < left_count && precedes(row, a, b));
        emit(row, left + made, select(b, a, from_left));
        taken += u32(from_left);
    }
}

fn kernel(item: u32) {
    let row = item / {{ shares }};
    let first = item % {{ shares }} * SHARE;
    if (step_number() == 0u) {
        sort_by_counting(row, first);
    } else {
        merge(row, first);
    }
}
