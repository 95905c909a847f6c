package expr

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/varve-cdc/varve/internal/fault"
)

// problem is an error that knows its fix, and in time its place.
type problem struct {
	what, fix string
	offset    int // in bytes; negative until the place is known

	unsupported bool // Spark has an answer here, and Varve has not.
}

func problemf(fix, format string, args ...any) *problem {
	return &problem{what: fmt.Sprintf(format, args...), fix: fix, offset: -1}
}

func (p *problem) Error() string { return fault.Text(p.what, p.fix) }

func (p *problem) Hint() string { return p.fix }

// placed gives an error a place, unless it has one.
func placed(err error, offset int) error {
	if p, ok := errors.AsType[*problem](err); ok && p.offset < 0 {
		located := *p
		located.offset = offset
		return &located
	}
	return err
}

// locate shows the text around an error's place, with a caret under it.
func locate(err error, text string) error {
	p, ok := errors.AsType[*problem](err)
	if !ok || p.offset < 0 {
		return err
	}
	const reach = 40
	left, right := concealAround(text, p.offset)
	before, after := []rune(left), []rune(right)
	if len(before) > reach {
		left = "..." + string(before[len(before)-reach:])
	}
	if len(after) > reach {
		right = string(after[:reach]) + "..."
	}
	return fault.Errorf("%s, at character %d\n    %s\n    %s^",
		concealCited(p.what, text), utf8.RuneCountInString(text[:p.offset])+1, printable(left+right),
		strings.Repeat(" ", utf8.RuneCountInString(left))).
		Fix("%s", p.fix)
}

// printable blanks whatever a terminal would act on.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// shorten cuts a user's text to a size that suits a message.
func shorten(text string) string {
	if short := fmt.Sprintf("%.60s", text); len(short) < len(text) {
		return short + "..."
	}
	return text
}

func quote(text string) string { return strconv.Quote(shorten(text)) }

// sqlQuote spells text as a string or a name, for a fix.
func sqlQuote(text, mark string) string {
	return mark + strings.ReplaceAll(printable(shorten(text)), mark, mark+mark) + mark
}
