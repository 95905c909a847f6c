package expr

import (
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/expr/internal/javaregexp"
	"github.com/varve-cdc/varve/record"
)

// Spark reads a URL as Java does, by RFC 2396. Package url takes other URLs than that, and unescapes their parts.

const (
	urlCharacter = `[\w.!~*'()$,;:@&=+-]|%[[:xdigit:]]{2}|[^\x00-\x9f\p{Z}]`
	hostLabel    = `[[:alnum:]](?:[[:alnum:]-]*[[:alnum:]])?`
	topLabel     = `[[:alpha:]](?:[[:alnum:]-]*[[:alnum:]])?`
	octet        = `(?:25[0-5]|2[0-4]\d|[01]?\d?\d)`
)

var (
	urlText = regexp.MustCompile(`^(?:(?P<PROTOCOL>[[:alpha:]][[:alnum:]+.-]*):)?` +
		`(?://(?P<AUTHORITY>(?:` + urlCharacter + `|\[[[:xdigit:]:.]+\])*))?` +
		`(?P<PATH>(?:` + urlCharacter + `|/)*)` +
		`(?:\?(?P<QUERY>(?:` + urlCharacter + `|[/?[\]])*))?` +
		`(?:#(?P<REF>(?:` + urlCharacter + `|[/?[\]])*))?$`)

	// serverText is an authority that has a host. One with an underscore, say, has none.
	serverText = regexp.MustCompile(`^(?:(?P<USERINFO>[^@]*)@)?(?P<HOST>\[.*\]|` + octet + `(?:\.` + octet + `){3}|` +
		hostLabel + `\.?|(?:` + hostLabel + `\.)+` + topLabel + `\.?)(?::\d{0,9})?$`)
)

// addGroups adds the named groups that took part in a match, and reports whether there was one.
func addGroups(parts map[string]record.Value, re *regexp.Regexp, text record.Value) bool {
	found := re.FindSubmatchIndex(text)
	for i, name := range re.SubexpNames() {
		if found != nil && name != "" && found[2*i] >= 0 {
			parts[name] = text[found[2*i]:found[2*i+1]]
		}
	}
	return found != nil
}

// urlParts returns the parts that a URL has, by the names that parse_url knows them by.
func urlParts(text record.Value) (map[string]record.Value, error) {
	parts := map[string]record.Value{}
	matches := addGroups(parts, urlText, text)
	firstSegment, _, _ := strings.Cut(string(parts["PATH"]), "/")
	hasScheme := parts["PROTOCOL"] != nil
	isBare := len(parts["AUTHORITY"])+len(parts["PATH"]) == 0 && parts["QUERY"] == nil
	switch {
	case !matches, !hasScheme && strings.Contains(firstSegment, ":"),
		isBare && hasScheme && parts["AUTHORITY"] == nil, isBare && parts["AUTHORITY"] != nil && parts["REF"] == nil:
		return nil, problemf("write try_parse_url(...) to get NULL instead", "%s is not a URL", quote(string(text)))
	case hasScheme && parts["AUTHORITY"] == nil && !strings.HasPrefix(string(parts["PATH"]), "/"): // It is like mailto:ann.
		return map[string]record.Value{"PROTOCOL": parts["PROTOCOL"], "REF": parts["REF"]}, nil
	case len(parts["AUTHORITY"]) == 0:
		delete(parts, "AUTHORITY")
	}
	addGroups(parts, serverText, parts["AUTHORITY"])
	parts["FILE"] = parts["PATH"]
	if query := parts["QUERY"]; query != nil {
		parts["FILE"] = slices.Concat(parts["PATH"], record.Value("?"), query)
	}
	return parts, nil
}

// parseURL takes the key of a query as a pattern, as Spark does.
func (c *compiler) parseURL(offset int, arguments []*node) *node {
	arguments = c.coerced("t", arguments)
	if len(arguments) == 2 {
		return c.strict(offset, stringType(), arguments, func(v []record.Value) (record.Value, error) {
			parts, err := urlParts(v[0])
			return parts[string(v[1])], err
		})
	}
	patternOf := prepared(c, arguments[2], func(key string) (*javaregexp.Regexp, error) {
		return compileJava("(&|^)" + key + "=([^&]*)")
	})
	return c.strict(offset, stringType(), arguments, func(v []record.Value) (record.Value, error) {
		if string(v[1]) != "QUERY" {
			return nil, nil
		}
		parts, err := urlParts(v[0])
		if err != nil {
			return nil, err
		}
		entry, err := patternOf(v[2])
		if err != nil {
			return nil, err
		}
		for match := range entry.All(parts["QUERY"]) {
			return match[2].In(parts["QUERY"]), nil
		}
		return nil, nil
	})
}
