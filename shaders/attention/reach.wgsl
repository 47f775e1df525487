// For each row of a mask: how far its visible keys reach back from the end, and on from the start.
// A row that sees no key reaches all, since under a finite mask they then count alike.
{% from "macros/teams.wgsl" import team_fold with context %}

{{ team_fold("team_max", "max(a, b)", lanes, type="vec2u") }}

fn kernel(row: u32, lane: u32) {
    var reach = vec2u();
    for (var key = lane; key < {{ length }}; key += LANES) {
        if (load_hidden(row, key) == 0u) {
            reach = max(reach, vec2({{ length }} - key, key + 1u));
        }
    }
    reach = team_max(reach, lane);
    if (lane < 2u) {
        store_y(row, lane, select(reach[lane], {{ length }}, reach.x == 0u));
    }
}
