// One sweep towards the class probabilities p that minimise p'Qp, for each row (Wu, Lin and Weng
// 2004, method 2). A row that is close enough is left alone, by the rule that LIBSVM stops at.

const CLASSES = {{ classes }};

fn kernel(row: u32) {
    var p = array<f32, CLASSES>();
    var pull = array<f32, CLASSES>();
    for (var i = 0u; i < CLASSES; i++) {
        p[i] = load_y(row, i);
    }
    var energy = 0.0;
    for (var i = 0u; i < CLASSES; i++) {
        for (var j = 0u; j < CLASSES; j++) {
            pull[i] += load_q(row, i, j) * p[j];
        }
        energy += p[i] * pull[i];
    }
    var worst = 0.0;
    for (var i = 0u; i < CLASSES; i++) {
        worst = max(worst, abs(pull[i] - energy));
    }
    if (worst < {{ tolerance }}) {
        return;
    }
    for (var i = 0u; i < CLASSES; i++) {
        let own = load_q(row, i, i);
        let change = (energy - pull[i]) / own;
        let total = 1.0 + change;
        energy = (energy + change * (change * own + 2.0 * pull[i])) / (total * total);
        p[i] += change;
        for (var j = 0u; j < CLASSES; j++) {
            pull[j] = (pull[j] + change * load_q(row, i, j)) / total;
            p[j] /= total;
        }
    }
    for (var i = 0u; i < CLASSES; i++) {
        store_y(row, i, p[i]);
    }
}
