package browsertest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/skilld/skilld/test/kit/expect"
)

// Other tests rely on the kit to find no fault, so this one shows that it finds those that there are.
func TestTheKitSeesWhatIsWrongWithAPage(t *testing.T) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "style-src 'none'")
		w.WriteHeader(http.StatusTeapot)
		fmt.Fprintf(w, `<!doctype html><p style="color: red">Got %q.<img src="/picture"><script>alert("hello")</script>
			<form><label>Word <input name="word"></label><button>Send</button></form>`, r.FormValue("word"))
	}))
	defer site.Close()
	page := Start(t).NewPage(t)
	page.Open(site.URL)
	page.Fill("Word", "tea")
	page.Click("Send")
	expect.Contains(t, fmt.Sprint(page.Status(), page.Text()), "418", `Got "tea".`)
	expect.Contains(t, fmt.Sprint(page.Problems()), "Content Security Policy", "a dialog said: hello")
	expect.Contains(t, fmt.Sprint(page.Requests()), site.URL+"/picture")
	expect.Contains(t, fmt.Sprint(page.Axe()), "image-alt")
}
