<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE pkgmetadata SYSTEM "https://www.gentoo.org/dtd/metadata.dtd">
<pkgmetadata>
	<!-- maintainer-needed -->
	<use>
<% for name, description in flags | dictsort %>
		<flag name="<< name >>"><< description | line | escape >></flag>
<% endfor %>
	</use>
</pkgmetadata>
