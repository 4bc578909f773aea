"""The preset zlib dictionary for header blocks, from the SPDY/3 specification."""

_WORDS = (
    b"options|head|post|put|delete|trace|accept|accept-charset|accept-encoding|accept-language|"
    b"accept-ranges|age|allow|authorization|cache-control|connection|content-base|"
    b"content-encoding|content-language|content-length|content-location|content-md5|"
    b"content-range|content-type|date|etag|expect|expires|from|host|if-match|if-modified-since|"
    b"if-none-match|if-range|if-unmodified-since|last-modified|location|max-forwards|pragma|"
    b"proxy-authenticate|proxy-authorization|range|referer|retry-after|server|te|trailer|"
    b"transfer-encoding|upgrade|user-agent|vary|via|warning|www-authenticate|method|get|status|"
    b"200 OK|version|HTTP/1.1|url|public|set-cookie|keep-alive|origin"
)
_TEXT = (
    b"10010120120220520630030230330430530630740240540640740840941041141241341441541641750250450520"
    b"3 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unautho"
    b"rized403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Service Unava"
    b"ilableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat"
    b", Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+"
    b"xml,text/plain,text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=is"
    b"o-8859-1,utf-,*,enq=0."
)

DICTIONARY = b"".join(len(word).to_bytes(4) + word for word in _WORDS.split(b"|")) + _TEXT
