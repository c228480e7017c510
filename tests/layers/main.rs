//! The crate's shape: each folder imports only from its own layer and those below, and nothing imports in a circle.

mod imports;
mod rules;

use std::fs;
use std::path::Path;

use rules::Layers;

const LAYERS: Layers<'_> = &[
    &["own_keys", "limits", "buffer", "glob", "text", "mailbox", "resp", "net"],
    &["ring", "hotring"],
    &["error"],
    &["command"],
    &["topology"],
    &["backend"],
    &["hotkeys"],
    &["recipes"],
    &["session"],
    &["txn", "script", "plan"],
    &["pubsub", "tracking", "blocking"],
    &["exec"],
    &["frontend"],
    &["migrate"],
    &["config"],
    &["admin"],
    &["web"],
    &["server"],
    &["cli"],
];

#[test]
fn no_import_points_up_the_layers_or_closes_a_circle() {
    // Cargo runs a test in its package's root.
    let faults = faults(Path::new("src"), LAYERS);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn an_import_that_points_up_is_caught_however_it_is_written() {
    for (code, path) in [
        ("use crate::high::Thing;", "crate::high::Thing"),
        ("use crate::{high::{Thing as Other}};", "crate::high::Thing"),
        ("use crate::high::*;", "crate::high"),
        ("use crate::Exported;", "crate::Exported"),
        ("fn f() { crate::high::Thing::new(); }", "crate::high::Thing::new"),
        ("fn f(_: Vec<super::high::Thing>) {}", "super::high::Thing"),
        ("fn f() { println!(\"{}\", (crate::high::Thing)); }", "crate::high::Thing"),
        ("mod inner { use super::super::high::Thing; }", "super::super::high::Thing"),
    ] {
        let expected = format!("low.rs:1 uses {path}, but high is above low");
        assert_eq!(faults_of(&[("low.rs", code), ("high.rs", "pub struct Thing;")]), [expected]);
    }
}

#[test]
fn a_circle_is_caught_through_re_exports_globs_and_submodules() {
    let folder = ("low/mod.rs", "mod a; mod b; pub use a::A; pub use b::*;");
    let a = ("low/a.rs", "use super::B; pub struct A;");
    assert_eq!(
        faults_of(&[folder, a, ("low/b.rs", "pub struct B(crate::low::A);")]),
        ["a circle: low/a.rs:1 uses super::B; low/b.rs:1 uses crate::low::A"]
    );
    assert_eq!(
        faults_of(&[folder, a, ("low/b.rs", "use super::*; pub struct B(A);")]),
        ["a circle: low/a.rs:1 uses super::B; low/b.rs:1 uses A"]
    );
    assert_eq!(
        faults_of(&[folder, a, ("low/b.rs", "mod c; pub struct B(c::C);"), ("low/b/c.rs", "type C = crate::low::A;")]),
        ["a circle: low/a.rs:1 uses super::B; low/b.rs:1 uses c::C; low/b/c.rs:1 uses crate::low::A"]
    );
}

#[test]
fn folders_of_one_layer_may_use_each_other_one_way_only() {
    let files = |beside| [("low.rs", "pub struct L(crate::beside::B);"), ("beside.rs", beside)];
    assert_eq!(faults_of(&files("pub struct B;")), [""; 0]);
    assert_eq!(
        faults_of(&files("pub struct B(crate::low::L);")),
        ["a circle: beside.rs:1 uses crate::low::L; low.rs:1 uses crate::beside::B"]
    );
}

#[test]
fn a_parent_with_its_submodules_and_tests_are_exempt() {
    let files = [
        ("low/mod.rs", "mod a; #[cfg(test)] mod tests; pub struct Parent(a::A);"),
        ("low/a.rs", "pub struct A(super::Parent); #[cfg(test)] mod tests { use crate::high::Thing; }"),
        ("low/tests.rs", "use crate::high::Thing;"),
        ("high.rs", "pub struct Thing(crate::low::Parent);"),
    ];
    assert_eq!(faults_of(&files), [""; 0]);
}

#[test]
fn a_new_folder_must_be_given_a_layer() {
    let files = [("new.rs", "pub struct N;"), ("high.rs", "use crate::new::N;")];
    assert_eq!(faults_of(&files), ["new is in no layer"]);
}

fn faults(source: &Path, layers: Layers<'_>) -> Vec<String> {
    rules::faults(&imports::read(source), layers).into_iter().collect()
}

/// The faults of a crate of these files, in which `high` is above `low` and `beside`.
fn faults_of(files: &[(&str, &str)]) -> Vec<String> {
    let source = tempfile::tempdir().unwrap();
    let mut root = "pub use high::Thing as Exported;".to_owned();
    for (name, code) in files {
        let file = source.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, code).unwrap();
        let module = name.trim_end_matches("/mod.rs").trim_end_matches(".rs");
        root.extend((!module.contains('/')).then(|| format!("mod {module};")));
    }
    fs::write(source.path().join("lib.rs"), root).unwrap();
    faults(source.path(), &[&["low", "beside"], &["high"]])
}
