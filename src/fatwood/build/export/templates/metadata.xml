<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE pkgmetadata SYSTEM "https://www.gentoo.org/dtd/metadata.dtd">
<!-- Written by `fatwood export ebuild`. -->
<pkgmetadata>
	<!-- maintainer-needed -->
	<use>
<% for name, description in flags | dictsort %>
		<flag name="<< name >>"><< description | line | escape >></flag>
<% endfor %>
	</use>
<% for kind, name in ids.items() %>
	<upstream>
		<remote-id type="<< kind >>"><< name >></remote-id>
	</upstream>
<% endfor %>
</pkgmetadata>
