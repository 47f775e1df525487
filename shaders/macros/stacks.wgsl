// Which matrix of b a stack of a is multiplied by, and how many steps along K that takes.

{% if matrices is defined %}
// The data chooses, as in a mixture of experts. A stack that chooses none reads none, and gives 0.
fn matrix_for(stack: u32) -> u32 { return min(u32(load_chosen(stack)), {{ matrices }} - 1u); }
fn steps_for(stack: u32, all: u32) -> u32 {
    return select(0u, all, u32(load_chosen(stack)) < {{ matrices }});
}
{% else %}
fn matrix_for(stack: u32) -> u32 { return stack; }
fn steps_for(stack: u32, all: u32) -> u32 { return all; }
{% endif %}
