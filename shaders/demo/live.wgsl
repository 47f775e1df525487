// The panels of `wgonnx demo --live`. Each fragment shader fills a rectangle from one buffer.
// Lengths are in points, and colours are sRGB with their alpha multiplied in.

struct Panel {
    corner: vec2f,
    size: vec2f,
    // The size of the whole layout, and of the window in which it is centred.
    whole: vec2f,
    window: vec2f,
    // The buffer holds square pictures with this side, to be shown in so many columns.
    columns: u32,
    side: u32,
    midtone: f32,
    pixels_per_point: f32,
}

struct Place {
    @builtin(position) position: vec4f,
    // From the panel's corner.
    @location(0) at: vec2f,
}

@group(0) @binding(0) var<uniform> panel: Panel;
@group(0) @binding(1) var<storage, read> values: array<f32>;
@group(0) @binding(2) var sheet: texture_2d<f32>;
@group(0) @binding(3) var smoothly: sampler;

const CARD = vec3f(0.106, 0.118, 0.157);
const TRACK = vec3f(0.165, 0.18, 0.235);
const TEXT = vec3f(0.84, 0.86, 0.91);
const LOSER = vec3f(0.62, 0.3, 0.66);
const WINNER = vec3f(1.0, 0.66, 0.33);

// The plan of the sheet, as lettering.py draws it.
const SHARPNESS = 2.0;
const SMALL = 16.0;
const LARGE = 128.0;
const PERCENT_SIGN = 10u;

const CLASSES = 10u;

@vertex
fn corners(@builtin(vertex_index) number: u32) -> Place {
    let at = panel.size * vec2f(f32(number % 2u), f32(number / 2u));
    let centred = (2.0 * (panel.corner + at) - panel.whole) / panel.window;
    return Place(vec4f(centred.x, -centred.y, 0.0, 1.0), at);
}

// How much of the pixel at `at` lies in a rectangle with round corners.
fn rounded(at: vec2f, size: vec2f, radius: f32) -> f32 {
    let beyond = abs(at - size / 2.0) - size / 2.0 + radius;
    let outside = length(max(beyond, vec2f())) - radius;
    return saturate(0.5 - outside * panel.pixels_per_point);
}

fn card(colour: vec3f, at: vec2f) -> vec4f {
    return vec4f(colour, 1.0) * rounded(at, panel.size, 10.0);
}

fn written(at: vec2f) -> f32 {
    let uv = at * SHARPNESS / vec2f(textureDimensions(sheet));
    return textureSampleLevel(sheet, smoothly, uv, 0.0).r;
}

// How much of `at` is covered by a SMALL or LARGE glyph whose centre is the origin.
fn glyph(number: u32, size: f32, at: vec2f) -> f32 {
    let top = panel.whole.y + select(0.0, SMALL, size == LARGE);
    let inside = all(abs(at) < vec2f(size / 2.0 - 0.5));
    return select(0.0, written(vec2f(f32(number) * size, top) + size / 2.0 + at), inside);
}

// The same for a percentage whose sign is at the origin.
fn percentage(share: f32, at: vec2f) -> f32 {
    var cover = glyph(PERCENT_SIGN, SMALL, at);
    var rest = u32(round(100.0 * share));
    for (var place = 0u; place == 0u || rest > 0u; place++) {
        cover += glyph(rest % 10u, SMALL, at + vec2f(12.5 + 9.0 * f32(place), 0.0));
        rest /= 10u;
    }
    return saturate(cover);
}

fn likeliest() -> u32 {
    var best = 0u;
    for (var digit = 1u; digit < CLASSES; digit++) {
        best = select(best, digit, values[digit] > values[best]);
    }
    return best;
}

// The element of a picture at a place from 0 to 1.
fn element(picture: u32, at: vec2f) -> f32 {
    let cell = min(vec2u(saturate(at) * f32(panel.side)), vec2u(panel.side - 1u));
    return values[(picture * panel.side + cell.y) * panel.side + cell.x];
}

// From cold at 0 to white hot at 1.
fn heat(level: f32) -> vec3f {
    let steps = 3.0 * level;
    let warm = mix(mix(CARD, LOSER, saturate(steps)), WINNER, saturate(steps - 1.0));
    return mix(warm, vec3f(1.0, 0.99, 0.88), saturate(steps - 2.0));
}

@fragment
fn words(place: Place) -> @location(0) vec4f {
    return vec4f(TEXT, 1.0) * written(place.at);
}

@fragment
fn pad(place: Place) -> @location(0) vec4f {
    return card(mix(CARD, vec3f(1.0), element(0u, place.at / panel.size)), place.at);
}

@fragment
fn maps(place: Place) -> @location(0) vec4f {
    let gap = 3.0;
    let pitch = panel.size.x / f32(panel.columns);
    let tile = floor(place.at / pitch);
    let at = place.at - tile * pitch - gap / 2.0;
    let activation = element(u32(tile.y) * panel.columns + u32(tile.x), at / (pitch - gap));
    let colour = heat(activation / (activation + panel.midtone));
    return vec4f(colour, 1.0) * rounded(at, vec2f(pitch - gap), 4.0);
}

@fragment
fn answer(place: Place) -> @location(0) vec4f {
    let digit = likeliest();
    let colour = mix(LOSER, WINNER, values[digit]);
    return card(mix(CARD, colour, glyph(digit, LARGE, place.at - panel.size / 2.0)), place.at);
}

@fragment
fn bars(place: Place) -> @location(0) vec4f {
    let margin = 10.0;
    let pitch = (panel.size.y - 2.0 * margin) / f32(CLASSES);
    let digit = min(u32(max(place.at.y - margin, 0.0) / pitch), CLASSES - 1u);
    let at = place.at - vec2f(0.0, margin + (f32(digit) + 0.5) * pitch);

    let track = vec2f(124.0, 12.0);
    let on_track = at - vec2f(34.0, -track.y / 2.0);
    let filled = saturate((values[digit] * track.x - on_track.x) * panel.pixels_per_point);
    let bar = mix(TRACK, select(LOSER, WINNER, digit == likeliest()), filled);
    let colour = mix(CARD, bar, rounded(on_track, track, 4.0));

    let label = glyph(digit, SMALL, at - vec2f(19.0, 0.0));
    let figure = percentage(values[digit], at - vec2f(panel.size.x - 18.0, 0.0));
    return card(mix(colour, TEXT, label + figure), place.at);
}
