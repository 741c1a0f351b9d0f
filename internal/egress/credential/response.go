package credential

import (
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strings"

	"github.com/skilld/skilld/internal/plumbing/iofunc"
)

var errUnmaskable = refusal{
	http.StatusBadGateway, "the response has an encoding in which the credential could not be masked",
}

// maskBody replaces a response's body with one that is decompressed and masked.
func maskBody(response *http.Response, mask mask) error {
	if response.StatusCode == http.StatusSwitchingProtocols {
		return errUnmaskable
	}
	if response.ContentLength == 0 || response.Request.Method == http.MethodHead {
		if response.Header["Content-Encoding"] != nil {
			hideEncoding(response)
		}
		return nil
	}
	raw := response.Body
	var body io.Reader = raw
	switch strings.ToLower(strings.Join(response.Header["Content-Encoding"], ",")) {
	case "", "identity", "none", "utf-8": // the last two are common mistakes for the first
	case "gzip", "x-gzip":
		body = decoded(response, gzip.NewReader)
	case "deflate":
		body = decoded(response, zlib.NewReader)
	default:
		return errUnmaskable
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{mask.reader(body), raw}
	return nil
}

// hideEncoding also hides the compressed length, which would tell a script how much of the value
// it has guessed in a text that the server echoes beside it.
func hideEncoding(response *http.Response) {
	response.Header.Del("Content-Encoding")
	response.Header.Del("Content-Length")
	response.ContentLength = -1
}

// decoded opens the decompressor at the first read, so that the headers do not wait for the body.
func decoded[R io.Reader](response *http.Response, open func(io.Reader) (R, error)) io.Reader {
	hideEncoding(response)
	raw := response.Body
	var opened io.Reader
	return iofunc.Reader(func(buffer []byte) (int, error) {
		if opened == nil {
			reader, err := open(raw)
			if err != nil {
				return 0, err
			}
			opened = reader
		}
		return opened.Read(buffer)
	})
}
