package web

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/varve-cdc/varve/internal/monitor"
)

// childPatience is how long a child is given to list or cancel its operations.
const childPatience = 3 * time.Second

// ChildSQL passes queries on to a child process, which is a Server with the same token.
type ChildSQL struct {
	// Address is the child's, on loopback. A connection waits there while the child starts.
	Address string
	Token   string

	// Start starts the child, unless it has been started.
	Start     func()
	IsStarted func() bool
}

// childTransport keeps no connection, which the child's end would break, and takes no proxy from the environment.
func childTransport() http.RoundTripper { return &http.Transport{DisableKeepAlives: true} }

func (c ChildSQL) answer(s *Server, w http.ResponseWriter, r *http.Request, _ url.Values) (failure error) {
	c.Start()
	ctx, cancel := context.WithTimeout(r.Context(), s.Timeout+10*time.Minute)
	defer cancel()
	// The child answers within its own time limit, unless it cannot start.
	waiting := time.AfterFunc(s.Timeout+30*time.Second, cancel)
	defer waiting.Stop()
	proxy := httputil.ReverseProxy{
		Transport: childTransport(), ErrorLog: s.http.ErrorLog,
		Rewrite: func(passed *httputil.ProxyRequest) { passed.SetURL(&url.URL{Scheme: "http", Host: c.Address}) },
		ModifyResponse: func(response *http.Response) error {
			waiting.Stop()
			for name := range w.Header() { // The guard has set these already.
				response.Header.Del(name)
			}
			return nil
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) {
			failure = refusal{http.StatusServiceUnavailable, "the process that runs SQL did not answer", "see the daemon's log, and try again"}
		},
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
	return failure
}

// ask decodes the answer of a request, unless into is nil, and reports whether the child has done what was asked.
func (c ChildSQL) ask(ctx context.Context, method, path string, into any) bool {
	if !c.IsStarted() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, childPatience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.Address+path, nil)
	if err != nil {
		return false
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	response, err := childTransport().RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode < http.StatusMultipleChoices && (into == nil || json.NewDecoder(response.Body).Decode(into) == nil)
}

// operations returns none while the child does not answer, so that the flows' are still listed.
func (c ChildSQL) operations(ctx context.Context) []monitor.Operation {
	var answer struct{ Operations []monitor.Operation }
	c.ask(ctx, http.MethodGet, fmt.Sprintf("%s?limit=%d", operationsPath, mostPerPage), &answer)
	return answer.Operations
}

func (c ChildSQL) cancel(ctx context.Context, id string) bool {
	return c.ask(ctx, http.MethodDelete, operationsPath+"/"+url.PathEscape(id), nil)
}
