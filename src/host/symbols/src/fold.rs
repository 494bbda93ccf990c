//! Demangled names as people say them: `std::vector::push_back`, and not its 300 characters.

use bstr::ByteSlice;

/// What compilers put into a name to tell apart things that the source does not.
const NOISE: &[&str] = &["(anonymous namespace)::", "__cxx11::", "__1::"];
/// What they add to the name of a copy or a part of a function.
const CLONE_SUFFIXES: &[&str] =
    &[".part.", ".isra.", ".constprop.", ".cold", ".lto_priv.", ".llvm."];
/// The longest first.
#[rustfmt::skip]
const LONG_OPERATORS: &[&str] = &[
    "<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "++", "--", "->",
    "+=", "-=", "*=", "/=", "%=", "^=", "&=", "|=",
];
/// A type in a Rust name can hold another, and a hostile name could nest them without end.
const MAX_NESTING: usize = 8;
const LAMBDA: &[u8] = b"{lambda}";
const CLOSURE: &[u8] = b"{closure}";

/// The length of the bracketed part that `text` begins with.
fn bracketed(text: &[u8]) -> Option<usize> {
    let (mut angles, mut others) = (0usize, 0usize);
    for (index, &byte) in text.iter().enumerate() {
        // Within other brackets an angle may be a comparison.
        let is_bracket = || others == 0 && !text[..index].ends_with(b"-");
        match byte {
            b'(' | b'[' | b'{' => others += 1,
            b')' | b']' | b'}' => others = others.checked_sub(1)?,
            b'<' if is_bracket() && !text[..index].ends_with(b"operator") => angles += 1,
            b'>' if is_bracket() => angles = angles.checked_sub(1)?,
            _ => {}
        }
        if angles + others == 0 {
            return Some(index + 1);
        }
    }
    None
}

/// The type and the trait of Rust's `<Type as Trait>`, which `name` begins with.
fn qualified(name: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    let inside = name.strip_prefix(b"<")?.get(..bracketed(name)?.checked_sub(2)?)?;
    let mut index = 0;
    while let Some(rest) = inside.get(index..).filter(|rest| !rest.is_empty()) {
        if let Some(implemented) = rest.strip_prefix(b" as ") {
            return Some((&inside[..index], Some(implemented)));
        }
        index += if b"<([".contains(&rest[0]) { bracketed(rest)? } else { 1 };
    }
    Some((inside, None))
}

/// The trait of which a Rust function is a method.
pub fn trait_of(name: &[u8]) -> Option<&[u8]> {
    qualified(name)?.1
}

/// The length of the C++ operator's name that `text` begins with.
fn operator(text: &[u8]) -> Option<usize> {
    let rest = text.strip_prefix(b"operator")?;
    let length = match rest {
        [b'(', b')', ..] | [b'[', b']', ..] => 2,
        // `new[]`, or the type of a conversion.
        [b' ' | b'"', ..] => rest.find_byteset(b"(<").unwrap_or(rest.len()),
        // A `<` after the operator opens the arguments of a template.
        [first, ..] => match LONG_OPERATORS.iter().find(|long| rest.starts_with(long.as_bytes())) {
            Some(long) => long.len(),
            None => usize::from(b"+-*/%^&|~!=<>,".contains(first)),
        },
        [] => 0,
    };
    (length > 0).then_some(text.len() - rest.len() + length)
}

fn push_once(out: &mut Vec<u8>, word: &[u8]) {
    match out.strip_suffix(b"::").is_some_and(|front| front.ends_with(word)) {
        true => out.truncate(out.len() - 2),
        false => out.extend(word),
    }
}

fn drop_separator(out: &mut Vec<u8>) {
    out.truncate(out.strip_suffix(b"::").map_or(out.len(), <[u8]>::len));
}

/// `None` if the brackets do not match.
fn try_fold(mut rest: &[u8], nesting: usize) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(rest.len().min(64));
    while let Some(&byte) = rest.first() {
        let starts_word = out.is_empty() || out.ends_with(b"::");
        let noise = NOISE.iter().find(|noise| starts_word && rest.starts_with(noise.as_bytes()));
        let mut length = 1;
        if let Some(noise) = noise {
            length = noise.len();
        } else if let Some(found) = operator(rest).filter(|_| starts_word) {
            length = found;
            match out.ends_with(&[LAMBDA, b"::"].concat()) {
                true => drop_separator(&mut out),
                false => out.extend(&rest[..found]),
            }
        } else {
            if b"<([{".contains(&byte) {
                length = bracketed(rest)?;
            }
            match byte {
                b'<' if out.is_empty() => {
                    let (of_type, implemented) =
                        qualified(rest).filter(|_| nesting < MAX_NESTING)?;
                    let folded =
                        try_fold(of_type.trim_start_with(|c| "&*".contains(c)), nesting + 1)?;
                    // `T`, `str` or `[T]` says less than the trait.
                    out = match implemented.filter(|_| !folded.contains_str("::")) {
                        Some(implemented) => try_fold(implemented, nesting + 1)?,
                        None if folded.is_empty() => of_type.into(),
                        None => folded,
                    };
                }
                // A function that returns a pointer to a function or an array stands inside that type.
                b'(' if out.is_empty()
                    && nesting < MAX_NESTING
                    && matches!(rest[length..], [b'(', ..] | [b' ', b'[', ..]) =>
                {
                    return try_fold(&rest[1..length - 1], nesting + 1);
                }
                b'*' | b'&' => out.clear(),
                // A symbol's version.
                b'@' => break,
                // Go's `main.(*Table).Load`.
                b'(' if out.ends_with(b".") => out.extend(&rest[..length]),
                b'<' | b'(' | b'[' => drop_separator(&mut out),
                b'{' if rest.starts_with(b"{lambda") => push_once(&mut out, LAMBDA),
                b'{' if rest[..length].contains_str("closure") => push_once(&mut out, CLOSURE),
                b'{' if rest.starts_with(b"{impl#") || rest[..length].contains_str("shim") => {
                    drop_separator(&mut out);
                }
                // Clang's name for a lambda.
                b'$' if starts_word && rest.starts_with(b"$_") => {
                    length = 2 + rest[2..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                    push_once(&mut out, LAMBDA);
                }
                b' ' => length = skip_space(rest, &mut out),
                _ => out.extend(&rest[..length]),
            }
        }
        rest = &rest[length..];
    }
    drop_separator(&mut out);
    Some(out)
}

/// A space comes before a qualifier or a bracket, or else after the return type, which goes.
fn skip_space(rest: &[u8], out: &mut Vec<u8>) -> usize {
    let is_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_&*".contains(byte);
    let word = &rest[1..1 + rest[1..].iter().take_while(is_word).count()];
    let bare = word.trim_end_with(|letter| "&*".contains(letter));
    let is_qualifier =
        bare == b"const" || bare == b"volatile" || bare.is_empty() && !word.is_empty();
    if is_qualifier {
        return 1 + word.len();
    }
    if !matches!(rest.get(1), Some(b'<' | b'[')) {
        out.clear();
    }
    1
}

/// A function's name without its return type, template arguments and parameters, and without the
/// numbers that compilers give to closures and clones. Any other text stays as it is.
pub fn fold(name: &[u8]) -> Vec<u8> {
    // Python's `<module>` and `load.<locals>.<lambda>` have no template arguments.
    let has_arguments = || !name.rsplit_str(".").next().is_some_and(|last| last.starts_with(b"<"));
    let is_compound = name.contains_str("::")
        || name.ends_with(b">") && has_arguments()
        || name.find_byteset("({").is_some();
    // No language lets a name end its brackets with a slash, as markup does.
    if !is_compound || name.contains_str("</") {
        let suffix = CLONE_SUFFIXES.iter().filter_map(|suffix| name.find(suffix)).min();
        return name[..suffix.filter(|&start| start > 0).unwrap_or(name.len())].into();
    }
    try_fold(name, 0).filter(|folded| !folded.is_empty()).unwrap_or_else(|| name.into())
}

/// The last two words of a folded name, which are enough for a library's function:
/// `vector::push_back`, `make_shared` or `fopen`.
pub fn short(folded: &[u8]) -> &[u8] {
    let start = folded.rfind_iter("::").nth(1).map_or(0, |separator| separator + 2);
    let prefixes = ["std::", "_IO_new_", "_IO_", "__libc_", "__"];
    let name = &folded[start..];
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix.as_bytes())).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fold_to_what_people_say() {
        for (whole, folded) in [
            ("main", "main"),
            ("xmalloc.part.0", "xmalloc"),
            ("load(int) [clone .cold]", "load"),
            (
                "std::vector<int, std::allocator<int> >::push_back(int const&)",
                "std::vector::push_back",
            ),
            ("std::shared_ptr<Node> std::make_shared<Node, int>(int&&)", "std::make_shared"),
            ("char const* const& pick<char>(bool)", "pick"),
            ("decltype (({parm#1})>(1)) ns::more<int>(int)", "ns::more"),
            (
                "std::__cxx11::basic_string<char>::append[abi:cxx11](char const*)",
                "std::basic_string::append",
            ),
            ("(anonymous namespace)::Pool::get() const &", "Pool::get"),
            ("void (anonymous namespace)::fill<int>(int)", "fill"),
            ("run(int) const::{lambda(int)#2}::operator()(int) const", "run::{lambda}"),
            ("auto main::{lambda(auto:1)#1}::operator()<int>(int) const", "main::{lambda}"),
            ("main::$_0::operator()() const", "main::{lambda}"),
            ("std::function<void (int)>::operator()(int) const", "std::function::operator()"),
            ("std::map<int, int>::operator[](int&&)", "std::map::operator[]"),
            ("std::ostream& std::operator<< <char>(std::ostream&)", "std::operator<<"),
            ("Ptr<int>::operator->() const", "Ptr::operator->"),
            ("std::string std::operator+<char, std::less<char> >(char, char)", "std::operator+"),
            ("Call& Call::operator=<f()::{lambda()#1}>(int)", "Call::operator="),
            ("bool operator< <int>(Row<int>)", "operator<"),
            ("int (*returns<int>(int))(int)", "returns"),
            ("std::terminate()@@GLIBCXX_3.4", "std::terminate"),
            ("{closure#0}", "{closure}"),
            ("operator new[](unsigned long)", "operator new[]"),
            ("Name::operator bool() const", "Name::operator bool"),
            ("db::operator_count(int)", "db::operator_count"),
            ("non-virtual thunk to Job::run()", "Job::run"),
            ("emplace<int&>", "emplace"),
            ("alloc::vec::Vec<T,A>::push", "alloc::vec::Vec::push"),
            ("<alloc::vec::Vec<u8>>::extend::<fn() -> u8>", "alloc::vec::Vec::extend"),
            ("<alloc::vec::Vec<T,A> as core::clone::Clone>::clone", "alloc::vec::Vec::clone"),
            ("<&mut app::Row as core::fmt::Debug>::fmt", "app::Row::fmt"),
            ("<T as core::convert::Into<U>>::into", "core::convert::Into::into"),
            ("<[u8]>::to_vec", "[u8]::to_vec"),
            ("alloc::str::<impl alloc::borrow::ToOwned for str>::to_owned", "alloc::str::to_owned"),
            ("app::main::{{closure}}::{{closure}}", "app::main::{closure}"),
            ("app::main::{closure#0}::{closure#3}", "app::main::{closure}"),
            ("core::ops::FnOnce::call_once{{vtable.shim}}", "core::ops::FnOnce::call_once"),
            ("main.(*Table).Load", "main.(*Table).Load"),
            ("[unknown]", "[unknown]"),
            ("a<b(", "a<b("),
            ("x</script><b>", "x</script><b>"),
        ] {
            assert_eq!(fold(whole.as_bytes()).as_bstr(), folded, "{whole}");
        }
    }

    #[test]
    fn any_text_folds_to_something() {
        let pieces = ["<", ">", "(", ")", " as ", "::", "operator", " ", "{", "}", "$_", "a", "-"];
        for mut number in 1..pieces.len().pow(5) {
            let mut name = String::new();
            while number > 0 {
                name += pieces[number % pieces.len()];
                number /= pieces.len();
            }
            assert!(!fold(name.as_bytes()).is_empty(), "{name}");
        }
    }
}
