<% macro dependencies(tag, groups) %>
<% for condition, lines in groups.items() %>
<% if condition %>
%if << condition >>
<% endif %>
<% for line in lines %>
<< "%-16s" | format(tag) >><< line >>
<% endfor %>
<% if condition %>
%endif
<% endif %>
<% endfor %>
<% endmacro %>
<% set option = "-n " ~ main %>
# Written by `fatwood export spec`. The build needs fatwood on PATH, and no network.
# What this machine lacks, such as a CUDA toolkit, `fatwood build --fetch-only` gets beforehand.

<% for macro, (description, on) in switches.items() %>
# << description | line | rpm >>
%bcond_<< "without" if on else "with" >> << macro >>
<% if loop.last %>

<% endif %>
<% endfor %>
<% if not subject.settings.python %>
%{!?python3:%global python3 python3}

<% endif %>
# fatwood compiles under fixed paths, so there are no sources for a debug package to collect.
%global debug_package %{nil}
%global _build_id_links none
<% if not subject.is_pytorch %>
# torch brings these libraries.
%global __requires_exclude << foreign >>
<% endif %>
<% if subject.situation.wheel %>
%global __provides_exclude [.]so
<% endif %>

Name:           << name >>
<% if about.version.epoch %>
Epoch:          << about.version.epoch >>
<% endif %>
Version:        << version >>
Release:        1%{?dist}
Summary:        << about.summary | headline | rpm >>
License:        << about.license >>
Group:          Development/Libraries
<% if about.homepage %>
URL:            << about.homepage | rpm >>
<% endif %>
<% if archive.url.endswith("/" ~ archive.name) or not archive.url %>
Source0:        << archive.url or archive.name >>
<% else %>
Source0:        << archive.url >>#/<< archive.name >>
<% endif %>
<% for file in recipe_files %>
<< "%-16s" | format("Source%d:" | format(loop.index)) >><< file >>
<% endfor %>
<% if patches %>
# fatwood applies these, after its recipe's own edits.
<% endif %>
<% for file in patches %>
<< "%-16s" | format("Patch%d:" | format(loop.index0)) >><< file >>
<% endfor %>

BuildRequires:  gcc-c++
<% if subject.is_pytorch %>
BuildRequires:  cmake
<% endif %>
<% if patches or subject.recipe.patches %>
BuildRequires:  git-core
<% endif %>
BuildRequires:  << python >>-devel
<< dependencies("BuildRequires:", build_needs) >>
%description
<< about.summary | paragraph | rpm >>
<% if main != name %>

%package << option >>
Summary:        << about.summary | headline | rpm >>
Group:          Development/Libraries
<< dependencies("Requires:", run_needs) ->>
<% for label in parts %>
Suggests:       << main >>-<< label >>
<% endfor %>

%description << option >>
<< about.summary | paragraph | rpm >>
<% if parts %>

The kernels are in one package for each GPU architecture.
<% endif %>
<% endif %>
<% if not subject.situation.wheel %>

%package devel
Summary:        Headers and CMake files of << about.name >>
Group:          Development/Libraries
Requires:       %{name}%{?_isa} = %{?epoch:%{epoch}:}%{version}-%{release}

%description devel
What a program needs in order to be built against << about.name >>.
<% endif %>
<% for label, summary in parts.items() %>

%package << option >>-<< label >>
Summary:        << summary | headline | rpm >>
Group:          Development/Libraries
Requires:       << main >>%{?_isa} = %{?epoch:%{epoch}:}%{version}-%{release}

%description << option >>-<< label >>
<< (summary ~ ".") | paragraph | rpm >>
<% endfor %>

%prep
%setup -q -n << archive.top >>

%build
%set_build_flags
<< command | join(" \\\n    ") >>

%install
<% if subject.situation.wheel %>
# Each NAME-VERSION.tar.gz becomes a package, whose paths go in NAME.files.
mkdir -p %{buildroot}
for archive in fatwood-dist/*.tar.gz; do
    tar -xf "$archive" -C %{buildroot}
    tar -tf "$archive" |
        sed -E 's,(/site-packages/[^/]+).*,\1,; s,[^[:alnum:]_./+-]+,*,g; s,^,/,' |
        sort -u > "${archive%%-*}.files"
done

%files << option >> -f fatwood-dist/<< about.name >>.files
<% else %>
mkdir -p %{buildroot}
tar -xf fatwood-dist/*.tar.gz -C %{buildroot}
tar -tf fatwood-dist/*.tar.gz |
    sed -E 's,(/(include|share/cmake|share|%{_lib})/[^/]+).*,\1,; s,^,/,' | sort -u > all.files
development='/(include|cmake|ATen)(/|$)|[.]a$'
grep -E "$development" all.files > devel.files
grep -vE "$development" all.files > runtime.files

%files -f runtime.files
<% endif %>
<% for file in subject.licenses %>
%license << file >>
<% endfor %>
<% if not subject.situation.wheel %>

%files devel -f devel.files
<% endif %>
<% for label in parts %>

%files << option >>-<< label >> -f fatwood-dist/<< about.name >>-<< label >>.files
<% endfor %>

%changelog
* << date >> << packager | rpm >> - << about.version.epoch ~ ":" if about.version.epoch else "" >><< version >>-1
- Initial package
