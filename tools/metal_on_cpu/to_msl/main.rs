//! Reads WGSL from the input and prints it in Metal's language, as wgpu would on a Mac.
//!
//! With `--checked`, indices are clamped and loops are counted. Binding b of group g becomes
//! buffer `64 * g + b`. Comments at the end say whose length each field of the sizes holds.

use std::{collections::BTreeMap, env, error::Error, io};

use naga::back::msl;
use naga::proc::BoundsCheckPolicy;
use naga::valid::{Capabilities, ValidationFlags, Validator};

fn main() -> Result<(), Box<dyn Error>> {
    let checked = env::args().any(|word| word == "--checked");
    let module = naga::front::wgsl::parse_str(&io::read_to_string(io::stdin())?)?;
    let facts = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module)?;

    let mut bindings = msl::EntryPointResources { sizes_buffer: Some(255), ..Default::default() };
    let mut notes = String::new();
    for (handle, variable) in module.global_variables.iter() {
        if let Some(place) = variable.binding {
            let slot = u8::try_from(64 * place.group + place.binding)?;
            let target = msl::BindTarget { buffer: Some(slot), mutable: true, ..Default::default() };
            bindings.resources.insert(place, target);
            notes += &format!("// size{} is of buffer({slot})\n", handle.index());
        }
    }
    let mut options = msl::Options {
        lang_version: (3, 1),
        per_entry_point_map: BTreeMap::from([("main".into(), bindings)]),
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: checked,
        ..Default::default()
    };
    if checked {
        options.bounds_check_policies.index = BoundsCheckPolicy::Restrict;
        options.bounds_check_policies.buffer = BoundsCheckPolicy::Restrict;
    }
    let (text, written) = msl::write_string(&module, &facts, &options, &Default::default())?;
    for entry_point in written.entry_point_names {
        entry_point?;
    }
    let lanes: u32 = module.entry_points[0].workgroup_size.iter().product();
    print!("{text}{notes}// {lanes} lanes\n");
    Ok(())
}
