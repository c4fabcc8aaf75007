//! The docs keep up with the code.

use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, files_under, project_file};

fn read(path: &str) -> String {
    std::fs::read_to_string(project_file(path)).unwrap().replace('\r', "")
}

#[test]
fn the_settings_page_lists_every_key_with_its_default_and_no_other() {
    let page = read("docs/settings.md");
    let rows = page
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once("` |"))
        .filter(|(key, _)| !key.starts_with("GOBBLIN_") && !key.starts_with(char::is_uppercase));
    let listed: std::collections::BTreeMap<_, _> = rows.collect();
    for key in gobblin_core::settings::KEYS {
        let cells: Vec<_> = listed
            .get(key.name)
            .unwrap_or_else(|| panic!("{} is missing", key.name))
            .split('|')
            .map(str::trim)
            .collect();
        assert!(key.default.is_empty() || cells[0] == format!("`{}`", key.default), "the default of {}", key.name);
        assert_eq!(cells[1] == "yes", key.scope == gobblin_core::settings::Scope::Job, "the scope of {}", key.name);
    }
    assert_eq!(listed.len(), gobblin_core::settings::KEYS.len());
}

#[test]
fn the_readmes_example_is_the_one_that_is_compiled() {
    for readme in ["README.md", "gobblin-otel/README.md"] {
        assert_has(read(readme), &format!("```rust\n{}```", read("examples/minimal.rs")));
    }
}

#[test]
fn the_links_of_the_crates_readme_hold_outside_the_checkout() {
    for link in read("gobblin-otel/README.md").split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
        assert!(link.starts_with("https://docs.rs/"), "{link}");
        if let Some((_, packaged)) = link.split_once("/latest/source/") {
            assert!(project_file("gobblin-otel").join(packaged).exists(), "{link}");
        }
    }
}

#[test]
fn every_command_and_option_is_documented() {
    let (page, sandbox) = (read("docs/command-line.md"), Sandbox::new());
    let help = sandbox.gobblin(&["--help"]).code(0).stdout;
    let commands = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .take_while(|line| !line.is_empty())
        .filter(|line| !line.starts_with("   "));
    for command in commands.filter_map(|line| line.split_whitespace().next()).filter(|command| *command != "help") {
        assert_has(&page, &format!("| `{command}"));
        let help = sandbox.gobblin(&[command, "--help"]).code(0).stdout;
        help.lines()
            .filter_map(|line| line.split_whitespace().next())
            .filter(|word| word.starts_with("--"))
            .for_each(|option| assert_has(&page, option));
    }
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    for file in files_under(&project_file("docs"))
        .into_iter()
        .chain([project_file("README.md")])
        .filter(|file| file.extension().is_some_and(|end| end == "md"))
    {
        let text = std::fs::read_to_string(&file).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next())
            .filter(|link| !link.is_empty() && !link.contains("://"))
        {
            assert!(file.with_file_name(link).exists(), "{link} in {}", file.display());
        }
    }
}
