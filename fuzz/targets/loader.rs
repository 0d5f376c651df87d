//! A file is refused in words that are safe to print, or gives definitions that register again unchanged.

#![no_main]

use stowline_definition::file::{self, Inputs};
use stowline_definition::{normalise, plan};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let pairs =
        |pairs: &[(&str, &str)]| pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let inputs = Inputs {
        variables: pairs(&[("A", "\"},\n${B}"), ("B", "[1, {}]"), ("CPU", "256")]),
        parameters: pairs(&[("Stage", "live")]),
        ..Inputs::default()
    };
    let name = ["task.json", "task.yaml", "-"][bytes.len() % 3];
    let checked = file::load(name, bytes, &inputs);
    assert!(
        !checked
            .render(false)
            .contains(|character: char| character.is_control() && !"\n\t".contains(character))
    );
    let all_read = checked.definitions.iter().all(|definition| definition.request().is_some());
    assert!(checked.has_errors() || (all_read && !checked.definitions.is_empty()));
    for normalised in checked.definitions.into_iter().filter_map(|definition| definition.normalised) {
        assert!(plan(&normalised.definition, None, &[], &[]).is_ok());
        assert_eq!(normalise(normalised.to_request()), Ok(normalised));
    }
    let _ = file::environment_file(bytes);
});
