// The median of each pixel's 3 x 3 neighbourhood. Past an edge, the edge's pixel is repeated.

fn kernel(item: u32) {
    let column = item % {{ width }};
    let row = item / {{ width }} % {{ height }};
    let plane = item / {{ width * height }};

    var pixels = array<f32, 9>();
    @unroll for (var n = 0u; n < 9u; n++) {
        let y = clamp(row + n / 3u, 1u, {{ height }}) - 1u;
        let x = clamp(column + n % 3u, 1u, {{ width }}) - 1u;
        pixels[n] = load_image(plane, y, x);
    }

    // Each pass moves the least of the rest to the front. The fifth brings the median.
    @unroll for (var front = 0u; front < 5u; front++) {
        @unroll for (var n = 0u; n < 9u; n++) {
            if (n > front) {
                let least = min(pixels[front], pixels[n]);
                pixels[n] = max(pixels[front], pixels[n]);
                pixels[front] = least;
            }
        }
    }
    store_median(plane, row, column, pixels[4]);
}
