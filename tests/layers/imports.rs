//! Which file uses which: every path in a crate's source, followed through re-exports to the file that defines it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, Item, UseTree};

/// A path's segments. For a module they start below the crate's root: `["backend", "link"]`.
pub type Segments = Vec<String>;

/// The first place where one file names something that another defines.
pub struct Import {
    pub from: Segments,
    pub to: Segments,
    /// `FILE:LINE uses PATH`.
    pub place: String,
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// The module whose file holds this one: itself, unless it is written inline.
    home: Segments,
    definitions: BTreeSet<String>,
    /// What each `use` brings into scope, by the name that it has here.
    aliases: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    mentions: Vec<(usize, Segments)>,
    submodules: Vec<syn::ItemMod>,
}

struct Crate(BTreeMap<Segments, Module>);

/// What a name stands for.
enum Target {
    Module(Segments),
    ItemOf(Segments),
}

/// The imports between the files of the crate whose `lib.rs` is in `source`. Code under `#[cfg(test)]` is left out.
pub fn read(source: &Path) -> Vec<Import> {
    let mut modules = Crate(BTreeMap::new());
    modules.add(source, Vec::new(), Vec::new(), "lib.rs".into(), &parse(&source.join("lib.rs")));
    let mut imports = BTreeMap::new();
    for (name, module) in &modules.0 {
        for (line, path) in &module.mentions {
            let Some(Target::Module(target) | Target::ItemOf(target)) = modules.resolve(name, path, &mut Vec::new())
            else {
                continue;
            };
            let place = format!("{}:{line} uses {}", module.file.display(), path.join("::"));
            imports.entry((module.home.clone(), modules.0[&target].home.clone())).or_insert(place);
        }
    }
    let imports = imports.into_iter().map(|((from, to), place)| Import { from, to, place });
    imports.filter(|import| import.from != import.to).collect()
}

fn parse(file: &Path) -> Vec<Item> {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

impl Crate {
    fn add(&mut self, source: &Path, name: Segments, home: Segments, file: PathBuf, items: &[Item]) {
        let mut module = Module { file, home, ..Module::default() };
        for item in items {
            if let Some((attributes, ident)) = definition(item)
                && !is_for_tests(attributes)
            {
                module.definitions.insert(ident.to_string());
            }
            module.visit_item(item);
        }
        for submodule in std::mem::take(&mut module.submodules) {
            let name = [&name[..], &[submodule.ident.to_string()]].concat();
            if let Some((_, items)) = &submodule.content {
                self.add(source, name, module.home.clone(), module.file.clone(), items);
            } else {
                let stem: PathBuf = name.iter().collect();
                let flat = stem.with_extension("rs");
                let file = if source.join(&flat).exists() { flat } else { stem.join("mod.rs") };
                let items = parse(&source.join(&file));
                self.add(source, name.clone(), name, file, &items);
            }
        }
        self.0.insert(name, module);
    }

    /// `None` for what the crate does not define, such as another crate's item or a local variable.
    fn resolve(&self, from: &[String], path: &[String], pending: &mut Vec<Segments>) -> Option<Target> {
        let mut module = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ => match self.find(&module, segment, index + 1 == path.len(), pending)? {
                    Target::Module(inner) => module = inner,
                    item => return Some(item),
                },
            }
        }
        Some(Target::Module(module))
    }

    /// `pending` holds the names that are being looked up, since globs may import each other.
    fn find(&self, within: &[String], name: &String, is_last: bool, pending: &mut Vec<Segments>) -> Option<Target> {
        let (module, full_name) = (&self.0[within], [within, std::slice::from_ref(name)].concat());
        let is_defined = module.definitions.contains(name);
        // A function may have its module's name. Only the module can come before `::`.
        if self.0.contains_key(&full_name) && !(is_last && is_defined) {
            return Some(Target::Module(full_name));
        } else if is_defined {
            return Some(Target::ItemOf(within.to_vec()));
        } else if pending.contains(&full_name) {
            return None;
        }
        pending.push(full_name);
        let target = match module.aliases.get(name) {
            Some(path) => self.resolve(within, path, pending),
            None => module.globs.iter().find_map(|glob| match self.resolve(within, glob, pending)? {
                Target::Module(globbed) => self.find(&globbed, name, is_last, pending),
                Target::ItemOf(_) => None,
            }),
        };
        pending.pop();
        target
    }
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, prefix: &[String]) {
        let extended = |ident: &Ident| [prefix, &[ident.to_string()]].concat();
        let (ident, alias) = match tree {
            UseTree::Path(path) => return self.add_use(&path.tree, &extended(&path.ident)),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(tree, prefix)),
            UseTree::Glob(glob) => {
                self.mentions.push((glob.star_token.spans[0].start().line, prefix.to_vec()));
                return self.globs.push(prefix.to_vec());
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        let path = if ident == "self" { prefix.to_vec() } else { extended(ident) };
        self.aliases.extend(alias.or(path.last().cloned()).map(|alias| (alias, path.clone())));
        self.mentions.push((ident.span().start().line, path));
    }

    /// A macro's arguments have no grammar, so every run of words joined by `::` is taken for a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut colons = 0;
        for token in tokens {
            match (&token, self.mentions.last_mut()) {
                (TokenTree::Ident(ident), Some((_, path))) if colons == 2 => path.push(ident.to_string()),
                (TokenTree::Ident(ident), _) => {
                    self.mentions.push((ident.span().start().line, vec![ident.to_string()]))
                }
                (TokenTree::Group(group), _) => self.add_tokens(group.stream()),
                _ => {}
            }
            colons = if matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':') { colons + 1 } else { 0 };
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let attributes = match item {
            Item::Use(item) => &item.attrs,
            Item::Mod(item) => &item.attrs,
            Item::Impl(item) => &item.attrs,
            _ => definition(item).map_or(&[][..], |(attributes, _)| attributes),
        };
        match item {
            _ if is_for_tests(attributes) => {}
            Item::Use(item) => self.add_use(&item.tree, &[]),
            Item::Mod(item) => self.submodules.push(item.clone()),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_impl_item_fn(&mut self, function: &syn::ImplItemFn) {
        if !is_for_tests(&function.attrs) {
            visit::visit_impl_item_fn(self, function);
        }
    }

    /// `pub(super)` and `pub(in path)` use nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        self.mentions.extend(path.segments.first().map(|first| (first.ident.span().start().line, segments)));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }
}

fn definition(item: &Item) -> Option<(&[Attribute], &Ident)> {
    match item {
        Item::Const(item) => Some((&item.attrs, &item.ident)),
        Item::Enum(item) => Some((&item.attrs, &item.ident)),
        Item::Fn(item) => Some((&item.attrs, &item.sig.ident)),
        Item::Macro(item) => Some((&item.attrs, item.ident.as_ref()?)),
        Item::Static(item) => Some((&item.attrs, &item.ident)),
        Item::Struct(item) => Some((&item.attrs, &item.ident)),
        Item::Trait(item) => Some((&item.attrs, &item.ident)),
        Item::Type(item) => Some((&item.attrs, &item.ident)),
        _ => None,
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let condition = |attribute: &Attribute| attribute.parse_args::<Ident>().ok();
    attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).filter_map(condition).any(|is| is == "test")
}
