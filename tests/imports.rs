//! Imports go one way: no modules with the same parent use each other in a circle.
//!
//! A use is any path, in a `use` item or inline. A module that uses an item of its parent also uses the siblings that
//! this item needs. Unit tests may use anything.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser, discouraged::AnyDelimiter};
use syn::{Ident, Item, ItemUse, Token, Type, UseTree, Visibility};

/// The segments of a path after `crate`.
type Name = Vec<String>;
type Graph = BTreeMap<Name, BTreeSet<Name>>;

#[derive(Default)]
struct Crate {
    /// Each with what it imports by `*`.
    modules: BTreeMap<Name, Vec<Name>>,
    /// What each imported name stands for.
    imports: BTreeMap<Name, Name>,
    /// The paths in each item. An `impl` is part of its type.
    items: Graph,
}

/// A local variable, or a path into another crate, comes out as a name that does not exist.
fn absolute(module: &[String], path: &[String]) -> Name {
    let mut absolute = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "crate" => absolute.clear(),
            "super" => drop(absolute.pop()),
            "self" => {}
            _ => absolute.push(segment.clone()),
        }
    }
    absolute
}

fn child(parent: &[String], name: impl ToString) -> Name {
    [parent, &[name.to_string()]].concat()
}

fn name_of(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Impl(item) => match &*item.self_ty {
            Type::Path(own) => own.path.segments.last().map(|segment| &segment.ident),
            _ => None,
        },
        _ => None,
    }
}

impl Crate {
    fn read_file(&mut self, file: &Path, root: &Path, module: &Name) {
        let text = fs::read_to_string(file).unwrap();
        let read = |input: ParseStream| self.read_module(input, root, module);
        read.parse_str(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    }

    fn read_module(&mut self, input: ParseStream, root: &Path, module: &Name) -> syn::Result<()> {
        self.modules.insert(module.clone(), Vec::new());
        input.call(syn::Attribute::parse_inner)?;
        while !input.is_empty() {
            let attributes = input.call(syn::Attribute::parse_outer)?;
            let is_test = |it: &syn::Attribute| it.parse_args::<Ident>().is_ok_and(|word| word == "test");
            let tokens = input.fork();
            match input.parse()? {
                _ if attributes.iter().any(is_test) => {}
                Item::Mod(inner) if inner.content.is_some() => {
                    tokens.parse::<Visibility>()?;
                    tokens.parse::<Token![mod]>()?;
                    let inner = child(module, tokens.parse::<Ident>()?);
                    self.read_module(&tokens.parse_any_delimiter()?.2, root, &inner)?;
                }
                Item::Mod(inner) => {
                    let inner = child(module, inner.ident);
                    let path = root.join(PathBuf::from_iter(&inner));
                    let file =
                        if path.join("mod.rs").exists() { path.join("mod.rs") } else { path.with_extension("rs") };
                    self.read_file(&file, root, &inner);
                }
                item => {
                    let name = child(module, name_of(&item).map_or("_".into(), Ident::to_string));
                    while tokens.cursor() != input.cursor() {
                        self.read_token(&tokens, module, &name)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Goes by tokens, since a syntax tree does not reach into the arguments of macros.
    fn read_token(&mut self, input: ParseStream, module: &Name, item: &Name) -> syn::Result<()> {
        if input.peek(Token![use]) && !input.peek2(Token![<]) {
            self.read_import(&input.parse::<ItemUse>()?.tree, module, module);
        } else if input.peek(Ident::peek_any) {
            let mut path = vec![input.call(Ident::parse_any)?.to_string()];
            while input.peek(Token![::]) && input.peek3(Ident::peek_any) {
                input.parse::<Token![::]>()?;
                path.push(input.call(Ident::parse_any)?.to_string());
            }
            self.items.entry(item.clone()).or_default().insert(absolute(module, &path));
        } else if let Ok((_, _, group)) = input.parse_any_delimiter() {
            while !group.is_empty() {
                self.read_token(&group, module, item)?;
            }
        } else if input.parse::<Token![..]>().is_err() {
            let is_member = input.peek(Token![.]) && input.peek2(Ident);
            for _ in 0..=usize::from(is_member) {
                input.step(|cursor| Ok(((), cursor.token_tree().unwrap().1)))?;
            }
        }
        Ok(())
    }

    fn read_import(&mut self, tree: &UseTree, module: &Name, before: &Name) {
        let with = |segment: &Ident| absolute(before, &[segment.to_string()]);
        match tree {
            UseTree::Path(path) => self.read_import(&path.tree, module, &with(&path.ident)),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.read_import(tree, module, before)),
            UseTree::Name(name) => {
                let path = with(&name.ident);
                self.imports.insert(child(module, path.last().unwrap()), path);
            }
            UseTree::Rename(rename) => drop(self.imports.insert(child(module, &rename.rename), with(&rename.ident))),
            UseTree::Glob(_) => self.modules.get_mut(module).unwrap().push(before.clone()),
        }
    }

    /// The item or module that a path leads to, through at most this many imports.
    fn resolve(&self, path: &[String], imports: usize) -> Option<Name> {
        let is_past_modules = |end: &usize| *end == path.len() || !self.modules.contains_key(&path[..*end]);
        let (name, rest) = path.split_at((1..=path.len()).find(is_past_modules)?);
        if let Some(source) = self.imports.get(name) {
            return self.resolve(&[source, rest].concat(), imports.checked_sub(1)?);
        }
        if self.items.contains_key(name) || self.modules.contains_key(name) {
            return Some(name.to_vec());
        }
        let (module, rest) = path.split_at(name.len() - 1);
        let mut sources = self.modules[module].iter().filter(|source| self.modules.contains_key(*source));
        sources.find_map(|source| self.resolve(&[source, rest].concat(), imports.checked_sub(1)?))
    }

    /// What each module and item uses among the modules and items of the same parent.
    fn uses(&self) -> Graph {
        let resolve = |path: &Name| self.resolve(path, 8);
        let imported = self.imports.iter().filter_map(|(name, path)| Some((name, resolve(path)?)));
        // The bare name of a module is a variable that is spelled the same.
        let inline = self.items.iter().flat_map(|(item, paths)| {
            paths.iter().filter_map(resolve).filter(|it| !self.modules.contains_key(it)).map(move |it| (item, it))
        });
        let mut uses = Graph::new();
        for (user, used) in imported.chain(inline) {
            let shared = user.iter().zip(&used).take_while(|(a, b)| a == b).count();
            if let (Some(user), Some(used)) = (user.get(..=shared), used.get(..=shared)) {
                uses.entry(user.to_vec()).or_default().insert(used.to_vec());
            }
        }
        uses
    }

    /// For each module in a circle with a sibling, the shortest one, as `a -> b -> a`.
    fn circles(&self) -> Vec<String> {
        let uses = self.uses();
        let circle = |start: &Name| {
            // A way is followed twice at most: before it has passed a sibling, and after.
            let (mut ways, mut seen) = (VecDeque::from([(vec![start], false)]), BTreeSet::new());
            while let Some((way, has_sibling)) = ways.pop_front() {
                for next in uses.get(*way.last()?).into_iter().flatten() {
                    let longer = [&way[..], &[next]].concat();
                    if next == start && has_sibling {
                        return Some(Vec::from_iter(longer.iter().map(|name| name.join("::"))).join(" -> "));
                    }
                    let has_sibling = has_sibling || self.modules.contains_key(next);
                    if next != start && seen.insert((next, has_sibling)) {
                        ways.push_back((longer, has_sibling));
                    }
                }
            }
            None
        };
        self.modules.keys().filter_map(circle).collect()
    }
}

fn circles(root: &Path) -> Vec<String> {
    let mut found = Crate::default();
    found.read_file(root, root.parent().unwrap(), &Name::new());
    found.circles()
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let examples = project.join("e2e/examples").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let examples = examples.map(|path| if path.is_dir() { path.join("main.rs") } else { path });
    let roots = ["src/lib.rs", "e2e/src/lib.rs", "e2e/tests/suite/main.rs"].map(|root| project.join(root));
    let in_root = |root: PathBuf| circles(&root).into_iter().map(move |circle| format!("{}: {circle}", root.display()));
    let found = Vec::from_iter(roots.into_iter().chain(examples).flat_map(in_root));
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    // In each, `b` uses `a`.
    for (parent, a, is_circle) in [
        ("", "use super::b::B;", true),
        ("", "use crate::{b as other};", true),
        ("", "fn f() { use super::b::{self}; }", true),
        ("", "fn f() { super::b::B::new() }", true),
        ("", "fn f() { assert!(S { ..crate::b::B }) }", true),
        ("", "mod inner { use crate::b::*; fn f(_: B) {} }", true),
        ("pub use b::B;", "use super::B;", true),
        ("pub use b::*;", "use super::*; fn f(_: B) {}", true),
        ("struct P(b::B);", "use super::P;", true),
        ("use b::B; struct P; impl P { fn f() { g() } } fn g() { B }", "use super::P;", true),
        ("struct P; fn run() { b::B }", "use super::P;", false),
        ("struct P(a::A);", "use super::P;", false),
        ("fn p(b: u8) { b.g() } fn g() { b::B }", "use super::p;", false),
        ("", "#[cfg(test)] mod tests { use crate::b::B; }", false),
    ] {
        let root = tempfile::NamedTempFile::new().unwrap();
        fs::write(&root, format!("{parent} mod a {{ struct A; {a} }} mod b {{ struct B(super::a::A); }}")).unwrap();
        assert_eq!(circles(root.path()).len(), if is_circle { 2 } else { 0 }, "{parent} mod a {{ {a} }}");
    }
}
