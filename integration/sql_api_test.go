package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/varve-cdc/varve/internal/testenv"
)

func (s *served) post(path, mediaType, body string) httpAnswer {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodPost, s.url+path, strings.NewReader(body))
	guaranteeCheck(s.t, err)
	request.Header.Set("Authorization", "Bearer "+s.token)
	request.Header.Set("Content-Type", mediaType)
	response, err := s.client.Do(request)
	guaranteeCheck(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	guaranteeCheck(s.t, err)
	return httpAnswer{response.StatusCode, response.Header, string(text)}
}

// The daemon has no SQL port here, and starts its child at the first query.
func TestTheAPIAndTheConsoleRunSQL(t *testing.T) {
	t.Parallel()
	f, then := openSQLShop(t, pgOptions{})
	f.configure(pgOptions{top: `listen: {address: "127.0.0.1:0", max_rows: 2000}`})
	s := serve(t, f.Pipeline)
	const spent = "SELECT city, sum(total) AS spent FROM orders JOIN users u ON u.id = user_id WHERE name = $1 GROUP BY 1"
	path := "sql?" + url.Values{"query": {spent}, "parameter": {"Ada"}, "as_of": {then}}.Encode()

	var page struct {
		Rows      []map[string]string
		Operation string
	}
	s.decode(path, "Result", &page)
	if got := fmt.Sprint(page.Rows); got != "[map[city:Oslo spent:7.50]]" || s.operations("id=" + page.Operation)[0].Rows != 1 {
		t.Errorf("the result is %+v", page)
	}
	s.want(http.StatusOK, "city,spent\nOslo,7.50\n", "/api/v1/"+path+"&format=csv")
	stream, err := ipc.NewReader(strings.NewReader(s.want(http.StatusOK, "", "/api/v1/"+path+"&format=arrow").body))
	guaranteeCheck(t, err)
	defer stream.Release()
	if !stream.Next() || stream.Schema().Field(1).Type.String() != "decimal(38, 2)" || stream.RecordBatch().Column(1).ValueStr(0) != "7.5" {
		t.Errorf("Arrow has %v", stream.RecordBatch())
	}
	for _, c := range []struct {
		path, mediaType, body string
		status                int
		want                  string
	}{
		{"", "application/json", `{"query": "` + spent + `", "parameters": ["Ada"]}`, 200, `"rows":[{"city":"Lisbon","spent":"15.00"}]`},
		{"?format=csv", "application/x-www-form-urlencoded", "SELECT '=1+1' AS v", 200, "'=1+1"},
		{"?limit=1", "text/plain", "FROM range(5)", 200, `"rows":[{"range":0}],"more":true`},
		{"?as_of=2020-01-01", "text/plain", "FROM users", 200, `"rows":[],"more":false,"warnings":["the history of public.users begins`},
		{"?format=csv", "text/plain", "FROM range(2001)", 422, "max_rows under listen"},
		{"", "text/plain", "SELECT 'é', nme FROM users", 400, `"sqlstate":"42703","position":13`},
		{"", "text/plain", "DELETE FROM users", 400, `"sqlstate":"25006"`},
		{"", "text/plain", " ", 400, "there is no query"},
	} {
		if answer := s.post("/api/v1/sql"+c.path, c.mediaType, c.body); answer.status != c.status || !strings.Contains(answer.body, c.want) {
			t.Errorf("%s gave %d: %s", c.body, answer.status, answer.body)
		}
	}
	s.want(http.StatusUnauthorized, "token", "/api/v1/"+path, "Authorization", "Bearer another-token")

	b := newBrowser(t)
	b.do(chromedp.Navigate(s.url + "/#token=" + s.token))
	b.shows("#tables a", "public.orders", "public.users")
	b.evaluate(`location.hash = "#/tables/lake.public.users?as_of=` + then + `"`)
	b.shows(".grid tbody td:last-child", "Oslo", "Cork")
	b.evaluate(`document.getElementById("to-sql").click()`)
	b.shows("h1", "SQL")
	run := func(query string) {
		b.evaluate(fmt.Sprintf(`document.getElementById("query").value = %q`, query))
		b.press("#run", kb.Enter)
	}
	run("SELECT '<b>' || city, sum(total) FROM orders JOIN users u ON u.id = user_id WHERE u.id = 1 GROUP BY 1")
	b.shows(".grid td", "<b>Oslo", "7.50")
	testenv.Eventually(t, "the slider to have stops", func() bool { return b.evaluate(`document.getElementById("as_of-slider").disabled`) == "false" })
	b.press("#as_of-slider", kb.End)
	b.shows(".grid td", "<b>Lisbon", "15.00")
	run("SELECT 1\nFROM nothing")
	b.shows(".notice.error > div:first-child", `Line 2: there is no table "nothing"`)

	run(endless)
	s.Await(t, "the query to run", func() bool { return s.operations("kind=query")[0].Running })
	b.press("#stop", kb.Enter)
	s.Await(t, "the query to end", func() bool { return s.operations("kind=query")[0].Error == "SQLSTATE 57014" })
	s.Stop(t)
}
