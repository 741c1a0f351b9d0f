package embedding

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"go.uber.org/zap"
)

type transport http.HandlerFunc

func (handle transport) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	handle(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}

func newClient(base string, handle transport) *Client {
	parsed, _ := url.Parse(base)
	return NewClient(Options{URL: parsed, Model: "m", HTTP: &http.Client{Transport: handle}, Log: zap.NewNop()})
}

func answering(status int, body string) transport {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body))
	}
}

func TestTheURLIsABaseOrTheEndpoint(t *testing.T) {
	for base, want := range map[string]string{
		"http://a.test": "/embeddings", "http://a.test/v1/": "/v1/embeddings", "http://a.test/v1/embeddings": "/v1/embeddings",
		"http://a.test/deployments/m?api-version=1": "/deployments/m/embeddings?api-version=1",
	} {
		if got := newClient(base, nil).options.URL.String(); got != "http://a.test"+want {
			t.Errorf("%s: asks %s", base, got)
		}
	}
}

func TestAnswersAreOrderedByTheirIndexes(t *testing.T) {
	for _, data := range []string{
		`{"index": 1, "embedding": [0, 2]}, {"index": 0, "embedding": [-1e-9, 0]}`, `{"embedding": [-3, 0]}, {"embedding": [0, 1]}`,
	} {
		got, err := newClient("http://a.test", answering(200, `{"data": [`+data+`]}`)).Embed(t.Context(), []string{"a", "b"})
		if err != nil || string(got[0].values) != "\x81\x00" || string(got[1].values) != "\x00\x7f" {
			t.Errorf("%s: %v, %v", data, got, err)
		}
	}
}

func TestBadAnswersAreRefused(t *testing.T) {
	second := func(item string) transport { return answering(200, `{"data": [{"embedding": [1]}, `+item+`]}`) }
	for want, answers := range map[string][]transport{
		"key_file":       {answering(401, "hunter2")},
		"embeddings.url": {answering(404, "hunter2")},
		"HTTP 429":       {answering(429, "hunter2")},
		"0 vectors":      {answering(200, `{"error": "hunter2"}`)},
		"index":          {second(`{"index": 0, "embedding": [1]}`), second(`{"index": 2}`), second(`{"index": -1}`)},
		"empty or zero":  {second(`{}`), second(`{"embedding": [0, 0]}`)},
		"dimensions":     {second(`{"embedding": [1` + strings.Repeat(",1", maxDimensions) + `]}`)},
		"not a list": {
			answering(200, "<html>"), second(`{"embedding": "AAAA"}`), second(`{"embedding": [1e99]}`),
			second(strings.Repeat(" ", 2*maxAnswerBytes) + `{"embedding": [1]}`),
		},
	} {
		for i, answer := range answers {
			_, err := newClient("http://a.test/hunter2", answer).Embed(t.Context(), []string{"a", "b"})
			if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
				t.Errorf("answer %d: got %v, want %q", i, err, want)
			}
		}
	}
}

func TestQuantizingKeepsTheCosine(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, size := range []int{384, maxDimensions} {
		a, b := make([]float32, size), make([]float32, size)
		var ab, aa, bb float64
		for i := range a {
			x := random.NormFloat64()
			y := x + random.NormFloat64()
			a[i], b[i], ab, aa, bb = float32(x), float32(y), ab+x*y, aa+x*x, bb+y*y
		}
		if got, ok := quantize(a).Cosine(quantize(b)); !ok || math.Abs(float64(got)-ab/math.Sqrt(aa*bb)) > 0.001 {
			t.Errorf("%d dimensions: %v, want %v", size, got, ab/math.Sqrt(aa*bb))
		}
	}
}

func TestClip(t *testing.T) {
	if got := SkillText("a", "B\u200b\U000e0041.", "\n# C\xff\n\n d\n"); got != "a: B. # C d" {
		t.Errorf("got %q", got)
	}
	for _, filler := range []string{"表", "word "} {
		if got := Clip(strings.Repeat(filler, 9999)); len(got) != maxTextBytes-1 || !utf8.ValidString(got) {
			t.Errorf("%q: %d bytes", filler, len(got))
		}
	}
}

func TestAHungEndpointCostsATenantOneWaitInEachPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		var hung atomic.Bool
		c := newClient("http://a.test", func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1); hung.Load() {
				<-r.Context().Done()
			}
			answering(200, `{"data": [{"embedding": [1]}]}`)(w, r)
		})
		ask := func(tenant, text string, wantVector bool, wantWait time.Duration) {
			began := time.Now()
			vector, err := c.Query(t.Context(), tenant, text, func() {})
			if took := time.Since(began); (err == nil) != wantVector || (vector.length > 0) != wantVector || took != wantWait {
				t.Errorf("%s asks %q: %v, %v after %v", tenant, text, vector, err, took)
			}
		}
		ask("a", "known", true, 0)
		hung.Store(true)
		var flood sync.WaitGroup
		for i := range 20 {
			flood.Go(func() { ask("a", fmt.Sprint(i), false, defaultTimeout) })
		}
		synctest.Wait()
		if got := requests.Load(); got != 1+maxTenantQueries {
			t.Errorf("%d requests", got)
		}
		flood.Wait()
		ask("a", "paused", false, 0)
		ask("a", "known", true, 0)
		ask("b", "known", false, defaultTimeout)

		hung.Store(false)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, _ = c.Query(cancelled, "c", "given up", func() {})
		ask("c", "not paused", true, 0)
		time.Sleep(queryPause)
		ask("a", "resumed", true, 0)
	})
}
