//! The imports of `src/` go one way: no modules with the same parent use each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use syn::{Item, UseTree};

/// The segments of a path after `crate`.
type Module = Vec<String>;

fn paths(tree: &UseTree, before: &[String], found: &mut Vec<Module>) {
    let with = |name: &syn::Ident| [before, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => paths(&path.tree, &with(&path.ident), found),
        UseTree::Group(group) => group.items.iter().for_each(|tree| paths(tree, before, found)),
        UseTree::Name(name) => found.push(with(&name.ident)),
        UseTree::Rename(rename) => found.push(with(&rename.ident)),
        UseTree::Glob(_) => found.push(before.to_vec()),
    }
}

/// An import of another crate comes out as one of a child that does not exist, and so counts for nothing.
fn absolute(module: &Module, path: Module) -> Module {
    let mut absolute = module.clone();
    for segment in path {
        match segment.as_str() {
            "crate" => absolute.clear(),
            "super" => drop(absolute.pop()),
            "self" => {}
            _ => absolute.push(segment),
        }
    }
    absolute
}

fn read(directory: &Path, parent: &Module, imports: &mut BTreeMap<Module, Vec<Module>>) {
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let module = match path.file_stem().unwrap().to_str().unwrap() {
            "tests" | "main" => continue,
            "mod" | "lib" => parent.clone(),
            name => [&parent[..], &[name.to_owned()]].concat(),
        };
        if path.is_dir() {
            read(&path, &module, imports);
            continue;
        }
        if path.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        let mut found = Vec::new();
        for item in syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap().items {
            if let Item::Use(import) = item {
                paths(&import.tree, &[], &mut found);
            }
        }
        imports.insert(module.clone(), found.into_iter().map(|path| absolute(&module, path)).collect());
    }
}

/// The modules that are in a circle, or lead into one.
fn circular(imports: &BTreeMap<Module, Vec<Module>>) -> BTreeSet<String> {
    let mut edges = BTreeSet::new();
    for (module, path) in imports.iter().flat_map(|(module, paths)| paths.iter().map(move |path| (module, path))) {
        let (name, owner) = path.split_last().unwrap();
        let passed_on = imports.get(owner).and_then(|paths| paths.iter().find(|it| it.last() == Some(name)));
        let target = passed_on.filter(|source| source.starts_with(owner)).unwrap_or(path);
        let shared = module.iter().zip(target).take_while(|(a, b)| a == b).count();
        if let (Some(from), Some(to)) = (module.get(..=shared), target.get(..=shared)) {
            edges.insert((from.join("::"), to.join("::")));
        }
    }
    loop {
        let users: BTreeSet<String> = edges.iter().map(|(from, _)| from.clone()).collect();
        if edges.iter().all(|(_, to)| users.contains(to)) {
            return users;
        }
        edges.retain(|(_, to)| users.contains(to));
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut imports = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &Vec::new(), &mut imports);
    assert_eq!(circular(&imports), BTreeSet::new());

    let path = |text: &str| Vec::from_iter(text.split("::").map(String::from));
    imports.get_mut(&path("sync::context")).unwrap().push(path("sync::Job"));
    assert!(circular(&imports).contains("sync::job"), "a circle through a re-export goes unseen");
}
