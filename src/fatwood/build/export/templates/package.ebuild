<% macro block(name, lines) %>
<< name >>="
<% for line in lines %>
	<< line >>
<% endfor %>
"
<%- endmacro %>
# Written by `fatwood export ebuild`. The build needs fatwood on PATH.

EAPI=8

DESCRIPTION="<< about.summary | headline | bash >>"
<% if about.homepage %>
HOMEPAGE="<< about.homepage >>"
<% else %>
HOMEPAGE="https://wiki.gentoo.org/wiki/No_homepage"
<% endif %>
<% if archive.url.endswith("/" ~ archive.name) or not archive.url %>
SRC_URI="<< archive.url or archive.name >>"
<% else %>
SRC_URI="<< archive.url >> -> << archive.name >>"
<% endif %>
S="${WORKDIR}/<< archive.top >>"

LICENSE="<< license >>"
SLOT="<< "0/${PV}" if subject.is_pytorch else "0" >>"
KEYWORDS="~amd64 ~arm64"
<< block("IUSE", iuse) >>
<< block("REQUIRED_USE", required_use) >>
<% if not archive.url %>
RESTRICT="fetch"
<% endif %>

<< block("RDEPEND", ["dev-lang/python:" ~ python] * subject.situation.wheel + run_needs) >>
<< block("DEPEND", ["${RDEPEND}"] + library_needs) >>
<< block("BDEPEND", ["dev-build/cmake"] * subject.is_pytorch + ["dev-lang/python:" ~ python] + ["dev-vcs/git"] * (patches | length + subject.recipe.patches | length > 0) + tool_needs) >>

pkg_pretend() {
	[[ ${MERGE_TYPE} == binary ]] || type -P fatwood >/dev/null || die "fatwood is not on PATH"
}
<% if not archive.url %>

pkg_nofetch() {
	einfo "Copy ${A} from metadata/distfiles in this overlay to your DISTDIR."
}
<% endif %>

src_compile() {
	local myargs=(
		--offline --native
		--python python<< python >>
<% for option in options %>
		<< option[0] >><% for value in option[1:] %> "<< value | bash >>"<% endfor %>

<% endfor %>
<% if recipe_name %>
		--recipe "${FILESDIR}/${PV}/<< recipe_name >>"
<% endif %>
<% for name in patches %>
		--patch "${FILESDIR}/${PV}/<< name >>"
<% endfor %>
		--format tar --prefix "${EPREFIX}/usr" --libdir << "lib" if subject.situation.wheel else '"$(get_libdir)"' >>
		--out "${T}/dist"
	)
<% if features %>

	local flag features=(
<% for line in features %>
		<< line >>
<% endfor %>
	)
	for flag in "${features[@]}"; do
		myargs+=( "$(usex "${flag}" --with --without)" "${flag}" )
	done
<% endif %>

	if use cuda; then
		myargs+=( --arch "${TORCH_CUDA_ARCH_LIST:-<< cuda_archs >>}" )
	elif use rocm; then
		myargs+=( --arch "${AMDGPU_TARGETS}" )
	else
		myargs+=( --cpu )
	fi

	# Set these in make.conf to keep compiled steps, and toolchains, from one merge to the next.
	[[ -n ${FATWOOD_CACHE} ]] && addwrite "${FATWOOD_CACHE}"
	[[ -n ${FATWOOD_HOME} ]] && addwrite "${FATWOOD_HOME}"

<% if subject.is_pytorch %>
	fatwood build << about.name >>==<< about.version.public >> --source . "${myargs[@]}" || die
<% elif subject.project_dir.parts %>
	fatwood build "./<< subject.project_dir | bash >>" "${myargs[@]}" || die
<% else %>
	fatwood build . "${myargs[@]}" || die
<% endif %>
}

src_install() {
	tar -xf "${T}"/dist/*.tar.gz -C "${D}" || die
	einstalldocs
}
