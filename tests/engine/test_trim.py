"""Trimmed code must behave as the whole code does."""

# ruff: noqa: E501

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fatwood.engine.trim.syntax import mask
from fatwood.engine.trim.text import Origin, Preprocessed
from fatwood.engine.trim.trimmer import kept_spans

# Each case is a library and an expression of the project that gives 1. `@` becomes a suffix of the
# case's own, because reach goes by bare names and one case must not keep another's declarations.
# Where it can, the library offers a worse match, so that a wrong trim still compiles.
COUNT = "inline int n@; inline int add@() { return ++n@; } struct R@ { R@(int) { add@(); } };"
WORSE = "struct A@ { operator int() const { return 0; } };"
CASES = {
    "adl": ("namespace a@ { struct S@ {}; inline int f@(S@) { return 1; } } inline int f@(...) { return 0; } inline int g@() { return f@(a@::S@{}); }", "g@()"),
    "using_directive": ("constexpr int v@ = 0; namespace a@ { namespace b@ { constexpr int v@ = 1; } namespace c@ { using namespace b@; } } inline int g@() { return a@::c@::v@; }", "g@()"),
    "using_in_lambda": ("inline int f@(long) { return 0; } namespace a@ { inline int f@(int) { return 1; } } constexpr auto g@ = [] { using namespace a@; int (*p)(int) = f@; return p(0); };", "g@()"),
    "using_declaration": ("namespace a@ { inline int f@(int) { return 1; } } namespace b@ { using a@::f@; inline int f@(long) { return 0; } } inline int g@() { return b@::f@(0); }", "g@()"),
    "namespace_alias": ("namespace a@ { inline int f@() { return 1; } } namespace b@ = a@; inline int g@() { return b@::f@(); }", "g@()"),
    "inline_and_unnamed": ("namespace a@ { inline int f@(long) { return 0; } inline namespace v@ { namespace { inline int f@(int) { return 1; } } } inline int g@() { return f@(0); } }", "a@::g@()"),
    "hidden_friend": (WORSE + "struct B@ : A@ { friend int operator-(B@) { return 1; } };", "-B@{}"),
    "constructor": ("struct D@ {}; struct E@ { E@(D@) {} }; inline int operator~(E@) { return 1; }", "~D@{}"),
    "template_constructor": ("struct A@ {}; struct B@ { template <class T> B@(T) {} }; inline int operator~(B@) { return 1; }", "~A@{}"),
    "inherited_constructor": ("struct A@ {}; struct B@ { B@(A@) {} }; struct C@ : B@ { using B@::B@; }; inline int operator~(C@) { return 1; }", "~A@{}"),
    "conversion_operator": ("struct B@ {}; struct A@ { operator B@() { return {}; } }; inline int operator~(B@) { return 1; }", "~A@{}"),
    "aggregate": ("struct A@ {}; struct B@ { int x; }; inline int operator+=(A@, B@ b) { return b.x; }", "A@{} += {1}"),
    "null_operand": ("struct A@ {}; struct B@; inline int operator+(A@, B@*) { return 1; } template <class T> int g@(T a) { return requires { a + nullptr; }; }", "g@(A@{})"),
    "enum_operator": ("enum E@ { a@, b@ }; inline int operator&(E@, E@) { return 1; }", "a@ & b@"),
    "partial_by_alias": ("template <class> struct X@ {}; template <class T> using Y@ = X@<T>; template <class> constexpr int v@ = 0; template <class T> constexpr int v@<Y@<T>> = 1;", "v@<X@<int>>"),
    "member_by_alias": ("template <class> struct X@ { int f@() { return 0; } }; using Y@ = X@<int>; template <> inline int Y@::f@() { return 1; }", "X@<int>{}.f@()"),
    "type_named_as_namespace": ("namespace d@ {} struct A@ { int f@() { return 1; } }; template <class d@> int g@() { return requires { &d@::f@; }; }", "g@<A@>()"),
    "deduction_guide": ("template <class T> struct X@ { X@(T) {} int n = sizeof(T); }; X@(int) -> X@<char>;", "X@(0).n"),
    "range_for": ("struct A@ { int x[1] = {1}; }; inline int* begin(A@& a) { return a.x; } inline int* end(A@& a) { return a.x + 1; }", "[] { for (int x : A@{}) return x; return 0; }()"),
    "override": ("struct A@ { virtual int f@() { return 0; } int g@() { return f@(); } }; struct B@ : A@ { int f@(); }; inline int B@::f@() { return 1; }", "B@{}.g@()"),
    "static_object": (COUNT + "static R@ r@(0);", "n@"),
    "plain_object": (COUNT + "R@ r@(0);", "n@"),
    "void_pointer": (COUNT + "inline void* make@() { add@(); return 0; } static void* p@(make@());", "n@"),
    "inline_member": (COUNT + "struct A@ { struct B@ { static inline int x@ = add@(); }; };", "n@"),
    "specialised_member": (COUNT + "template <class> struct X@ { static R@ r@; }; template <> R@ X@<int>::r@(0);", "n@"),
    "instantiation": ("template <class> struct X@ { static int f@() { return 1; } }; template struct X@<int>;", "X@<int>::f@()"),
    "extern_template": ("template <class> int f@() { return 1; } extern template int f@<int>(); template int f@<int>();", "f@<int>()"),
    "constructor_attribute": (COUNT + "__attribute__((constructor)) static void f@() { add@(); }", "n@"),
    "member_attribute": (COUNT + "struct A@ { [[gnu::constructor, gnu::used]] static void f@() { add@(); } };", "n@"),
    "pragma_pack": ("\n#pragma pack(push, 1)\nstruct U@ {};\nstruct A@ { char c; int i; };\n#pragma pack(pop)\nstruct B@ { char c; int i; };", "sizeof(A@) == 5 && sizeof(B@) == 8"),
    "bit_field": ("struct A@ { long long x@ : sizeof(int); };", "sizeof(A@) == 8"),
    "bracketed_member": ("using T@ = int; struct A@ { mutable T@ (x@); };", "sizeof(A@) == 4"),
    "raw_string": ('constexpr char s@[] = R"x(};\n# 1 "a.h" 1\n{)")x";', "sizeof(s@) == 19"),
    "digit_separators": ("constexpr int a@ = 1'000; constexpr char b@ = '}'; constexpr int c@ = 0xf'f;", "a@ + c@ == 1255"),
    "requires_clause": ("template <class T> int f@(T) { return 0; } template <class T> requires requires(T t) { t.m@(); } int f@(T) { return 1; } struct A@ { void m@(); };", "f@(A@{})"),
    "function_try": ("inline int u@() try { return 0; } catch (...) { return 0; } inline int f@() try { throw 0; } catch (long) { return 0; } catch (...) { return 1; }", "f@()"),
    "line_numbers": ("struct U@ {\n\n};\nconstexpr int a@ = __LINE__; constexpr int b@ = __builtin_LINE();", "a@ == b@"),
}  # fmt: skip
PRINTF = 'extern "C" int printf(const char*, ...);\n'


def origin_of(name):
    return Origin.LIBRARY if "library" in name or "/c++/" in name else Origin.PROJECT


def trim(text, origin_of=origin_of, host_bodies=True):
    file = Preprocessed(text)
    spans, _ = kept_spans(file, origin_of, {}, host_bodies=host_bodies)
    return file.only(spans, str)


def gxx(folder, *arguments):
    command = ["g++", "-std=c++20", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="latin-1")


def preprocess(folder, library, project, *flags):
    (folder / "library.h").write_text(library + "\n")
    (folder / "main.cpp").write_text(project + "\n")
    ran = gxx(folder, "-E", "main.cpp", *flags)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def output_of(folder, text):
    (folder / "code.ii").write_text(text, encoding="latin-1")
    ran = gxx(folder, "code.ii", "-o", "program")
    assert ran.returncode == 0, ran.stderr
    return subprocess.check_output([folder / "program"], text=True)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    library = calls = ""
    for name, (code, expression) in CASES.items():
        library += f"namespace case@ {{ {code}\nstruct unused@ {{}}; }}\n".replace("@", f"_{name}")
        call = f'{{ using namespace case@; printf("{name} %d\\n", int({expression})); }}\n'
        calls += call.replace("@", f"_{name}")
    whole = preprocess(folder, library, f'#include "library.h"\n{PRINTF}int main() {{\n{calls}}}')
    trimmed = trim(whole)
    values = [dict(map(str.split, output_of(folder, t).splitlines())) for t in (whole, trimmed)]
    return trimmed, *values


@pytest.mark.parametrize("name", CASES)
def test_behaviour_is_kept(table, name):
    text, whole, trimmed = table
    assert (whole[name], trimmed[name]) == ("1", "1")
    assert f"unused_{name}" not in text


@pytest.mark.parametrize(
    "code",
    [
        "template <class> int v = add(); inline int unused() { return v<int>; }",
        "template <class> struct X { static inline int v{add()}; }; struct U : X<U> { U() { (void)v; } };",
        "template <class> struct X { static inline R v = 0; }; inline void* unused() { return &X<int>::v; }",
        "template <class> struct X { static R v; }; template <class T> R X<T>::v{0}; inline void* unused() { return &X<int>::v; }",
        "template <class> struct X { static R v; }; template <class T> R X<T>::v(n); inline void* unused() { return &X<int>::v; }",
        "struct Q : R { Q() : R(0) {} }; template <class> Q v; inline void* unused() { return &v<int>; }",
        "template <class> R v = 0; template R v<int>;",
        "template <class> struct X { static R x; }; template <class T> R X<T>::x = 0; template struct X<int>;",
        "template <class> R v(0); inline void* unused() { return &v<int>; }",
    ],
)
def test_registration_by_unused_code(tmp_path, code):
    library = COUNT + code
    project = f'#include "library.h"\n{PRINTF}int main() {{ printf("%d", n); }}'
    whole = preprocess(tmp_path, library.replace("@", ""), project)
    assert output_of(tmp_path, trim(whole)) == output_of(tmp_path, whole) == "1"


ANY = "struct A { template <class T> operator T&() const { static T t; return t; } };"
HAS_MINUS = "template <class T> int g(T a) { return requires { a - a; }; }"


@pytest.mark.parametrize(
    ("before", "library", "after"),
    [
        ("", ANY + "struct B {}; void operator-(A, const B&);", HAS_MINUS + "int x = g(A{});"),
        (ANY, "struct B {}; void operator-(A, B&);", HAS_MINUS + "int x = g(A{});"),
        ("namespace a {} using namespace a;", "namespace a { inline int f(int) { return 1; } } inline int f(long) { return 0; } inline int g() { return (f)(0); }", "int x = g();"),
        ("namespace a {} namespace b { using namespace a; }", "namespace a { inline int f(int) { return 1; } } namespace c { inline int f(long) { return 0; } } namespace b { using namespace c; } inline int g() { return b::f(0); }", "int x = g();"),
    ],
)  # fmt: skip
def test_code_that_widens_the_look_ups_of_others(tmp_path, before, library, after):
    project = f'{before}\n#include "library.h"\n{after}\n{PRINTF}int main() {{ printf("%d", x); }}'
    whole = preprocess(tmp_path, f"{library} struct Unused {{}};", project)
    assert output_of(tmp_path, trim(whole)) == output_of(tmp_path, whole) == "1"
    assert "Unused" not in trim(whole)


def test_standard_library(tmp_path):
    headers = ("string", "vector", "tuple", "compare", "sstream")
    project = """#include "library.h"
    struct P { int a; std::string b; auto operator<=>(const P&) const = default; };
    int main() {
        std::ostringstream out;
        for (auto [a, b] : std::vector{std::tuple{1, std::string("x")}}) out << a << b + "y";
        out << (P{1, "a"} < P{1, "b"});
        printf("%s", out.str().c_str());
    }"""
    whole = preprocess(tmp_path, "".join(f"#include <{h}>\n" for h in headers), project)
    trimmed = trim(whole)
    assert output_of(tmp_path, trimmed) == output_of(tmp_path, whole) == "1xy1"
    assert "stoull(" in whole
    assert "stoull(" not in trimmed


@pytest.mark.parametrize("scope", ["namespace mine", "struct mine"])
def test_library_inside_a_scope_of_the_project_stays(tmp_path, scope):
    whole = preprocess(tmp_path, "int unnamed();", f'{scope} {{\n#include "library.h"\n}};')
    assert "int unnamed();" in trim(whole)


def test_diagnostics_keep_their_place(tmp_path):
    library = "struct U {\n};\nstruct V {}; inline int f() { return missing; }"
    whole = preprocess(tmp_path, library, '#include "library.h"\nint x = f();')
    (tmp_path / "code.ii").write_text(trim(whole))
    assert "library.h:3:38: error" in gxx(tmp_path, "-fsyntax-only", "code.ii").stderr


def test_pragmas_at_the_edges_of_the_project_stay(tmp_path):
    pragmas = ("#pragma omp declare simd", "#pragma omp threadprivate(x)")
    project = f'#include "library.h"\n{pragmas[0]}\nint f(int);\nint x;\n{pragmas[1]}'
    trimmed = trim(preprocess(tmp_path, "struct U {};", project))
    assert [trimmed.count(pragma) for pragma in pragmas] == [1, 1]


def test_device_pass_drops_only_bodies_outside_templates():
    text = """# 1 "library.h"
    inline void plain() { host_only(); }
    inline void brief(auto f) { f(1); }
    template <class> struct X { template <class F> void member(F); };
    template <> template <class F> inline void X<int>::member(F f) { f(2); }\n# 1 "main.cpp"
    void use() { plain(); brief(0); X<int>().member(0); }\n"""
    trimmed = trim(
        text, lambda n: Origin.PLAIN_LIBRARY if "library" in n else Origin.PROJECT, False
    )
    assert [code in trimmed for code in ("host_only", "f(1)", "f(2)")] == [False, True, True]


TOKENS = """template < > <> ( ) () { } {} [ ] [[ ]] ; ; ; :: : , = * & ~ -> ... a b T 1 1'0 "s" ' " R"(
    struct enum namespace using typedef extern inline static constexpr operator friend virtual
    requires void const public: try catch __attribute__ (a) <a> #"""
soup = st.lists(st.sampled_from([*TOKENS.split(), "\n"]), max_size=30).map(" ".join)


@given(st.one_of(soup, st.text()))
def test_mask_keeps_offsets(text):
    code, directives = mask(text)
    assert all(new in (old, " ", '"') for old, new in zip(text, code, strict=True))
    assert all(text[start] == "#" for start, _ in directives)


@given(st.lists(soup, max_size=8), soup, st.sampled_from(Origin), st.booleans())
def test_soup_raises_nothing_and_the_project_survives(libraries, project, origin, host_bodies):
    project = f"int first; {project} int last;"
    text = "".join(f'# 1 "library{n}.h"\n{code};\n' for n, code in enumerate(libraries))
    text += f'# 1 "main.cpp"\n{project}\n'
    trimmed = trim(text, lambda n: Origin.PROJECT if n == "main.cpp" else origin, host_bodies)
    assert project in trimmed


@given(soup)
def test_text_without_markers_stays(text):
    assert trim(text) == text
