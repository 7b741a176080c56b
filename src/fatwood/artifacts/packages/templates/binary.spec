# The files are finished: rpm is to wrap them, and to change nothing.
%global debug_package %{nil}
%global __spec_install_post %{nil}
%global _build_id_links none
%global _binary_payload w3.zstdio
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1
%global __requires_exclude << foreign >>|^python
<% if python %>
%global __provides_exclude .*
<% endif %>

Name:           << package.name >>
<% if about.version.epoch %>
Epoch:          << about.version.epoch >>
<% endif %>
Version:        << version >>
Release:        1.<< package.label >>
Summary:        << about.summary | headline | rpm >>
License:        << about.license >>
Group:          Development/Libraries
<% if about.homepage %>
URL:            << about.homepage | rpm >>
<% endif %>
Packager:       << packager | rpm >>
<% if python %>
Provides:       python3dist(<< about.name >>) = << provided_version >>
Provides:       python<< python >>dist(<< about.name >>) = << provided_version >>
Requires:       python(abi) = << python >>
<% endif %>
<% if package.base %>
Requires:       << package.base >>%{?_isa} = %{?epoch:%{epoch}:}%{version}-%{release}
<% endif %>
<% for one in requires %>
Requires:       << one >>
<% endfor %>
<% for one in package.parts %>
Suggests:       << one >>
<% endfor %>

%description
<< about.summary | paragraph | rpm >>

<< package.details | paragraph | rpm >>

%install
mkdir -p %{buildroot}
cp -al %{staged}/. %{buildroot}

%files
<% for one in files %>
<< one >>
<% endfor %>

%changelog
* << date >> << packager | rpm >> - << about.version.epoch ~ ":" if about.version.epoch else "" >><< version >>-1.<< package.label >>
- Build with fatwood
